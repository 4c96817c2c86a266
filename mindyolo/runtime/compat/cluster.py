"""MindSpore's communication group: its state, its heartbeat, and its tear-down at exit."""

import atexit
import ctypes
import types
from pathlib import Path

from mindyolo.runtime.ms import ms

_CLUSTER_CONTEXT = "_ZN9mindspore11distributed7cluster14ClusterContext"  # the C++ class, as its symbols begin


class _SharedPointer(ctypes.Structure):
    """C++'s `shared_ptr` as a return value. The third field makes it too large for registers, as C++ treats it."""

    _fields_ = [(name, ctypes.c_void_p) for name in ("target", "counter", "unused")]


def is_group_formed() -> bool:
    """Whether this process has called `communication.init()`."""
    return bool(ms.communication.GlobalComm.INITED)


def stop_scheduler_heartbeat() -> None:
    """End this rank's heartbeat, and leave out its sign-off at exit. The rest of MindSpore's tear-down is unchanged.

    The heartbeat kills a rank that outlives the scheduler, and the watchdog already finds failed ranks.
    The sign-off, and MS_DISABLE_HEARTBEAT too, free a connection as soon as its answer has come. The thread that
    received the answer may still be reading from it, and then the rank dies of SIGSEGV.
    """
    library = ctypes.CDLL(str(Path(ms.__file__).with_name("lib") / "libmindspore_cluster.so"))
    get_context = library[f"{_CLUSTER_CONTEXT}8instanceEv"]
    get_context.restype = _SharedPointer
    stop_threads = library[f"{_CLUSTER_CONTEXT}22StopThreadsOnExceptionEv"]
    stop_threads(ctypes.c_void_p(get_context().target))
    ms._c_expression.set_cluster_exit_with_exception()


class _NativeExitHandler:
    """Compares equal to the nameless exit handler that MindSpore registers from C++. Nothing else refers to that."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, types.BuiltinFunctionType) and not other.__name__

    def __call__(self) -> None:
        """Never called. `atexit` takes only callables."""


def cancel_tear_down() -> None:
    """Remove MindSpore's exit handler, which waits for all that was launched. Other exit handlers are kept."""
    atexit.unregister(_NativeExitHandler())
