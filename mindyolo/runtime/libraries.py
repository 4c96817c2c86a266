"""Finds out why MindSpore sees no accelerator."""

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Needs:
    cards: str
    """A pattern for the driver's device files."""
    libraries: tuple[str, ...]
    mend: str


NEEDS = {
    "Ascend": Needs(
        "davinci[0-9]*",
        ("libascend_hal.so", "libascendcl.so", "libge_runner.so", "libhccl.so", "libopapi.so"),
        "Install the driver and CANN with its kernels, and source CANN's set_env.sh",
    ),
    "GPU": Needs(
        "nvidia[0-9]*",
        (
            *("libcuda.so.1", "libcudart.so.11.0", "libcublas.so.11", "libcudnn.so.8", "libcurand.so.10"),
            *("libcusolver.so.11", "libcufft.so.10", "libcusparse.so.11", "libnvrtc.so.11.2"),
        ),
        "Put CUDA 11 and cuDNN 8 on LD_LIBRARY_PATH (MindSpore has no CUDA 12 build)",
    ),
}


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library, os.RTLD_LAZY)
    except OSError:
        return False
    return True


def card_count(target: str, devices: Path = Path("/dev")) -> int:
    return len(list(devices.glob(NEEDS[target].cards)))


def why_absent(target: str, devices: Path = Path("/dev")) -> str:
    needs, cards = NEEDS[target], card_count(target, devices)
    found = f"the host has {cards} such card{'s' * (cards > 1)}" if cards else f"there is no {devices / needs.cards}"
    if missing := [library for library in needs.libraries if not _loads(library)]:
        return f"{found}, and these cannot be loaded: {', '.join(missing)}. {needs.mend}"
    if not cards:
        return f"its libraries load, but {found}. In a container, pass the devices in"
    return f"{found} and its libraries load, so their versions may not suit this MindSpore. GLOG_v=2 shows its reasons"
