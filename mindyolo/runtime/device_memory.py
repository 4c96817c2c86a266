"""A card's memory: how much there is, and how much tensors take."""

import ctypes
import gc

from mindyolo.errors import RunError
from mindyolo.runtime.compile import wait_for_device
from mindyolo.runtime.ms import ms

_ACL_HBM = 1  # aclrtMemAttr's number for the card's main memory


def _free_and_total(target: str) -> tuple[int, int]:
    """From the vendor's runtime, since MindSpore reports only its own pool."""
    wait_for_device()
    ms.runtime.synchronize()  # binds the card to this thread
    free = ctypes.c_size_t()
    total = ctypes.c_size_t()
    if target == "Ascend":
        code = ctypes.CDLL("libascendcl.so").aclrtGetMemInfo(_ACL_HBM, ctypes.byref(free), ctypes.byref(total))
    else:
        code = ctypes.CDLL("libcudart.so.11.0").cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total))
    if code or not total.value:
        raise RunError(f"The {target} runtime does not report the size of the card's memory (error {code}).")
    return free.value, total.value


def card_name_and_size(target: str) -> tuple[str, int]:
    _, total = _free_and_total(target)
    return ms.hal.get_device_name(ms.get_context("device_id")), total


def capacity(target: str) -> int:
    """The bytes that this process can have: the card's, less what other programs hold."""
    free, total = _free_and_total(target)
    # Without virtual memory, as on a 910A or with an older driver, MindSpore takes 15/16 of the free memory as it
    # starts, and does not report that. What has been allocated since, such as HCCL's buffers, makes this too low.
    if target == "Ascend" and not ms.runtime.memory_stats()["total_eager_free_memory"]:
        return min(16 * free, total)
    return min(free + int(ms.runtime.memory_reserved()), total)


def taken() -> int:
    """The bytes of all live tensors."""
    gc.collect()
    wait_for_device()
    return int(ms.runtime.memory_allocated())


def reset_peak() -> None:
    wait_for_device()
    ms.runtime.reset_peak_memory_stats()


def peak() -> int:
    """The most bytes that tensors and kernels' workspaces have taken since the last reset."""
    wait_for_device()
    return int(ms.runtime.max_memory_allocated())
