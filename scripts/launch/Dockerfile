# An image for ModelArts, whose listed presets carry a MindSpore that is too old. IT HAS NEVER BEEN BUILT OR RUN.
# BASE needs Python 3.10 to 3.12, and either CANN 8.2 to 9.1 with its kernels and g++, or CUDA 11 with nvcc and cuDNN 8
# (a "devel" image: "runtime" images have no nvcc). docs/install.md says which MindSpore suits which CANN.
# From the project's root, on an Arm host for Ascend:
#   docker build -f scripts/launch/Dockerfile --build-arg BASE=your/image --build-arg MINDSPORE=2.10.0 -t mindyolo .
ARG BASE
FROM ${BASE}

# MindSpore uses a GPU only if $CUDA_HOME/bin/nvcc is CUDA 11's.
ENV CUDA_HOME=${CUDA_HOME:-/usr/local/cuda}

USER root
# The list includes the ascend and s3 extras. Without MINDSPORE, pip keeps BASE's version if it is supported.
ARG MINDSPORE
COPY pip-requirements.txt /tmp/
RUN python3 -m pip install --no-cache-dir -r /tmp/pip-requirements.txt ${MINDSPORE:+mindspore==$MINDSPORE} \
    && (command -v python || ln -s "$(command -v python3)" /usr/local/bin/python)

# The platform runs a job as this user, and brings the code itself.
RUN id ma-user || useradd --create-home --home-dir /home/ma-user --uid 1000 --gid 100 --shell /bin/bash ma-user
USER ma-user
WORKDIR /home/ma-user
