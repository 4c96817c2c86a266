"""Ends a rank without MindSpore's own tear-down.

That tear-down stops network threads while the other ranks leave, and now and then ends a rank that has finished its
work with an error. Where we formed the cluster, nobody waits for it, and the system frees all that it would.
"""

import atexit
import ctypes
import types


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
    atexit.unregister(_NativeHandler())
    atexit.register(_skip_destructors)


def keep_for_good(value: object) -> None:
    """Never destroy `value`, even as the interpreter ends."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
