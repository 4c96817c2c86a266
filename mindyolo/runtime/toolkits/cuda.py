"""The CUDA installation."""

import contextlib
import ctypes
import os
import re
import subprocess
from pathlib import Path

from mindyolo.runtime.compat.devices import plugin_files
from mindyolo.runtime.ms import ms
from mindyolo.runtime.toolkits.base import Version, first_match, unloadable

_DRIVER = "libcuda.so.1"
_LIBRARIES = (
    "libcudart.so.11.0",
    "libcublas.so.11",
    "libcudnn.so.8",
    "libcurand.so.10",
    "libcusolver.so.11",
    "libcufft.so.10",
    "libcusparse.so.11",
)


def _releases() -> list[str]:
    """Those that MindSpore has a plugin for. A later release of the same major number takes the nearest below."""
    return [path.name.partition(".so.")[2] for path in plugin_files("GPU")]


def _nvcc_release(nvcc: Path) -> str:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        printed = subprocess.run([nvcc, "--version"], capture_output=True, text=True, timeout=30).stdout
        if found := re.search(r"release (\d+\.\d+)", printed):
            return found[1]
    return ""


def _home_release() -> str:
    home = os.environ.get("CUDA_HOME")
    return _nvcc_release(Path(home, "bin", "nvcc")) if home else ""


def _home_problem(release: str) -> str:
    """MindSpore chooses its plugin by what $CUDA_HOME/bin/nvcc prints."""
    home = os.environ.get("CUDA_HOME")
    if not home:
        return "CUDA_HOME is not set. Set it to the folder of CUDA 11, as in `export CUDA_HOME=/usr/local/cuda-11.6`."
    nvcc = Path(home, "bin", "nvcc")
    if not release:
        return (
            f"CUDA_HOME is {home}, but {nvcc} is missing or does not run. Install the whole CUDA toolkit: "
            "a runtime image and pip's CUDA packages have no nvcc."
        )
    major, minor = map(int, release.split("."))
    built_for = [tuple(map(int, each.split("."))) for each in _releases()]
    if built_for and not any(major == theirs[0] and minor >= theirs[1] for theirs in built_for):
        return (
            f"CUDA_HOME is {home}, which holds CUDA {release}, and MindSpore {ms.__version__} is built for CUDA "
            f"{' and '.join(_releases())}. Install CUDA {_releases()[-1]} beside it, and set CUDA_HOME to that."
        )
    return ""


def problems_before_loading() -> list[str]:
    release = _home_release()
    problems = [_home_problem(release)]
    if unloadable((_DRIVER,)):
        problems.append(f"The driver's library {_DRIVER} cannot be loaded. Install NVIDIA's driver.")
    compiler = "libnvrtc.so.11.1" if release == "11.1" else "libnvrtc.so.11.2"  # 11.2's name serves later ones
    if missing := unloadable((*_LIBRARIES, compiler)):
        problems.append(
            f"These cannot be loaded: {', '.join(missing)}. "
            "Put the libraries of CUDA 11 and cuDNN 8 on LD_LIBRARY_PATH."
        )
    return list(filter(None, problems))


def _cuda_number(library: str, function: str) -> str:
    """From a function that stores 1000 * major + 10 * minor."""
    number = ctypes.c_int(0)
    with contextlib.suppress(OSError, AttributeError):
        getattr(ctypes.CDLL(library), function)(ctypes.byref(number))
    return f"{number.value // 1000}.{number.value % 1000 // 10}" if number.value else ""


def _cudnn_version() -> str:
    with contextlib.suppress(OSError, AttributeError):
        number = ctypes.CDLL("libcudnn.so.8").cudnnGetVersion()
        return f"{number // 1000}.{number % 1000 // 100}.{number % 100}"
    return ""


def versions() -> list[Version]:
    driver = first_match(Path("/proc/driver/nvidia/version"), r"\s(\d+\.\d+(?:\.\d+)?)\s")
    if newest := _cuda_number(_DRIVER, "cuDriverGetVersion"):
        driver = f"{driver} for CUDA up to {newest}".strip()
    releases = f"{', '.join(_releases())}, or a later 11.x"
    return [
        Version("Driver", driver, "one for CUDA 11 or later"),
        Version("nvcc", _home_release(), releases),
        Version("CUDA", _cuda_number("libcudart.so.11.0", "cudaRuntimeGetVersion"), releases),
        Version("cuDNN", _cudnn_version(), "8.x"),
    ]
