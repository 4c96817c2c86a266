"""Ends a rank without MindSpore's own tear-down.

That tear-down stops network threads while the other ranks leave, and now and then ends a rank that has finished its
work with an error. Where we formed the cluster, nobody waits for it, and the system frees all that it would.
"""

import atexit
import ctypes
import os
import time
import types
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait

_PATIENCE = 60  # seconds; a script's other ranks may be waiting for rank 0 in turn, as in MPI_Finalize
_own_cluster = False


class _NativeHandler:
    """Equal to the nameless exit handler that MindSpore registers from C++, to which there is no other reference."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, types.BuiltinFunctionType) and not other.__name__

    def __call__(self) -> None: ...


def _skip_destructors() -> None:
    libc = ctypes.CDLL(None)
    libc.fflush(None)
    if hasattr(libc, "on_exit"):  # the handler that is registered last runs first, and is given the exit code
        libc.on_exit(libc._exit, None)


def skip_tear_down() -> None:
    """Python still runs its exit handlers and closes its files, and the exit code is the program's own."""
    global _own_cluster
    _own_cluster = True
    atexit.unregister(_NativeHandler())
    atexit.register(_skip_destructors)


def _outlive(descriptors: Sequence[int]) -> None:
    deadline = time.monotonic() + _PATIENCE
    for descriptor in descriptors:
        wait([descriptor], max(0, deadline - time.monotonic()))


def let_leader_leave_last(links: Sequence[Connection], is_leader: bool) -> None:
    """The scheduler that we start ends with rank 0, and MindSpore kills any rank that finds it gone.

    So copies of the silent `links` stay open until the system closes them, and rank 0 waits for that as it exits.
    """
    if _own_cluster:
        descriptors = [os.dup(link.fileno()) for link in links]
        if is_leader:
            atexit.register(_outlive, descriptors)


def keep_for_good(value: object) -> None:
    """Never destroy `value`, even as the interpreter ends."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
