# An image for ModelArts, whose listed presets carry a MindSpore that is too old. IT HAS NEVER BEEN BUILT OR RUN.
# BASE needs Python 3.10 to 3.12, and either CANN 8.2 to 9.1 with its kernels, or CUDA 11 with cuDNN 8.
# From the project's root, on an Arm host for Ascend:
#   docker build -f scripts/launch/Dockerfile --build-arg BASE=your/image -t mindyolo .
ARG BASE
FROM ${BASE}

USER root
COPY pip-requirements.txt /tmp/
RUN python3 -m pip install --no-cache-dir -r /tmp/pip-requirements.txt \
    && (command -v python || ln -s "$(command -v python3)" /usr/local/bin/python)

# The platform runs a job as this user, and brings the code itself.
RUN id ma-user || useradd --create-home --home-dir /home/ma-user --uid 1000 --gid 100 --shell /bin/bash ma-user
USER ma-user
WORKDIR /home/ma-user
