"""Finds the host's accelerator cards without MindSpore, which sees none when its toolkit is set up wrongly."""

import contextlib
import ctypes
import os
from dataclasses import dataclass
from pathlib import Path

DEVICE_FOLDER = Path("/dev")


@dataclass(frozen=True)
class Vendor:
    device_files: str
    """A glob pattern for the driver's files in /dev."""
    home_variable: str
    """Names the toolkit's folder."""
    visibility_variable: str
    """Lists the cards that a process may use."""
    status_command: str
    """Shows the state of the cards."""
    counters: tuple[tuple[str, str], ...]
    """Libraries, each with its function that counts the cards."""


# In the order in which `auto` tries them.
VENDORS = {
    "Ascend": Vendor(
        device_files="davinci[0-9]*",
        home_variable="ASCEND_HOME_PATH",
        visibility_variable="ASCEND_RT_VISIBLE_DEVICES",
        status_command="npu-smi info",
        counters=(("libascendcl.so", "aclrtGetDeviceCount"),),
    ),
    "GPU": Vendor(
        device_files="nvidia[0-9]*",
        home_variable="CUDA_HOME",
        visibility_variable="CUDA_VISIBLE_DEVICES",
        status_command="nvidia-smi",
        counters=(("libcuda.so.1", "cuDeviceGetCount"), ("libcudart.so.11.0", "cudaGetDeviceCount")),
    ),
}


def candidate_targets(device_target: str) -> list[str]:
    """The kinds of card that this value of the setting allows."""
    return [target for target in VENDORS if device_target in ("auto", target)]


def _device_files(vendor: Vendor) -> int:
    return len(list(DEVICE_FOLDER.glob(vendor.device_files)))


def may_have_cards() -> bool:
    """A guess that loads no library, and so is safe before MindSpore has loaded."""
    return any(_device_files(vendor) or os.environ.get(vendor.home_variable) for vendor in VENDORS.values())


def are_hidden(target: str) -> bool:
    """An empty list of visible cards is the usual way to ask for the CPU. Slurm writes NoDevFiles for it."""
    return os.environ.get(VENDORS[target].visibility_variable) in ("", "-1", "NoDevFiles")


def _counted_by(library_name: str, function: str) -> int:
    count = ctypes.c_int(0)
    with contextlib.suppress(OSError, AttributeError):
        library = ctypes.CDLL(library_name)
        if function == "cuDeviceGetCount":
            library.cuInit(0)
        if getattr(library, function)(ctypes.byref(count)) == 0:
            return count.value
    return 0


def card_count(target: str) -> int:
    """By the driver's device files, or where there are none, as under WSL, by the vendor's libraries."""
    if are_hidden(target):
        return 0
    vendor = VENDORS[target]
    return _device_files(vendor) or max(_counted_by(library, function) for library, function in vendor.counters)
