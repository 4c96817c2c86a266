"""Memory that processes share. It has no name, so it cannot be left behind, and does not count against /dev/shm."""

import contextlib
import math
import mmap
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from mindyolo.runtime.out_of_memory import address_space_limit

ArrayLayout = tuple[tuple[int, ...], Any]  # shape, dtype
_ALIGNMENT = 64
# By controller, which is unnamed in version 2: the files of the limit and the use, and the cache that can be dropped.
_CGROUP_NAMES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def _cgroups(root: Path, membership: Path) -> Iterator[tuple[str, Path]]:
    """Controller and folder of this process's memory groups, and of all above them: Slurm limits a job, not a task."""
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controller, own = line.split(":", 2)
            if controller in _CGROUP_NAMES:
                path = Path(own.lstrip("/"))
                yield from ((controller, root / controller / each) for each in (path, *path.parents))


def free_memory(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """Bytes that this process could still take, within the limits of its container, its job and `ulimit -v`."""
    free = int(psutil.virtual_memory().available)
    if address_space := address_space_limit():
        free = min(free, max(address_space - psutil.Process().memory_info().vms, 0))
    for controller, group in _cgroups(root, membership):
        limit, used, droppable = _CGROUP_NAMES[controller]
        with contextlib.suppress(OSError, ValueError, KeyError):  # the group is out of sight, or its limit is "max"
            unused = int((group / limit).read_text()) - int((group / used).read_text())
            pages = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
            free = min(free, max(unused + int(pages[droppable]), 0))
    return free


class SharedMemory:
    """A file in RAM, which takes memory only where it is written. It pickles as its descriptor, for a child process."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None and hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("mindyolo")
        elif descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        self.descriptor = descriptor
        self._bytes = np.zeros(0, np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedMemory, (self.descriptor,)

    def address(self) -> list[int]:
        """What `attach` needs in another process of this host."""
        return [os.getpid(), self.descriptor, os.fstat(self.descriptor).st_ino]

    @classmethod
    def attach(cls, address: Sequence[int]) -> "SharedMemory | None":
        """None where the owner cannot be seen, as from another container."""
        process, descriptor, inode = address
        path = f"/proc/{process}/fd/{descriptor}"
        with contextlib.suppress(OSError):
            if os.readlink(path).startswith("/memfd:mindyolo") and os.stat(path).st_ino == inode:
                return cls(os.open(path, os.O_RDWR))
        return None

    def arrays(self, layouts: Sequence[ArrayLayout]) -> list[np.ndarray]:
        """Arrays that lie one after another from the start. The memory grows to hold them."""
        sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layouts]
        starts = np.cumsum([0, *(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]).tolist()
        if starts[-1] > len(self._bytes):
            if starts[-1] > os.fstat(self.descriptor).st_size:
                os.ftruncate(self.descriptor, starts[-1])
            self._bytes = np.frombuffer(mmap.mmap(self.descriptor, starts[-1]), np.uint8)
        return [
            self._bytes[start : start + size].view(dtype).reshape(shape)
            for start, size, (shape, dtype) in zip(starts, sizes, layouts, strict=False)
        ]

    def close(self) -> None:
        """Arrays that are still held stay valid."""
        self._bytes = np.zeros(0, np.uint8)
        os.close(self.descriptor)
