"""Keeps Ctrl-C a SIGINT.

Each time MindSpore launches a graph it installs its own SIGINT handler, which sends the process SIGTERM instead.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

_POLL = 0.05  # seconds
_WAKE_UP = signal.SIGURG  # it is ignored by default, so one that comes late does no harm


def restore_interrupt_handler() -> None:
    """Put Python's handler back. The Python API can do no more, since the threads of the process are not ours."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)


def deliver_interrupt(*_: object) -> None:
    """Call Python's handler now, if `relayed_interrupts` holds a SIGINT back."""
    if signal.SIGINT in signal.sigpending() and signal.sigtimedwait([signal.SIGINT], 0):
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler):
            handler(signal.SIGINT, None)


def _wake_main_thread(ended: threading.Event, main_thread: int) -> None:
    while not ended.wait(_POLL):
        if signal.SIGINT in signal.sigpending():
            signal.pthread_kill(main_thread, _WAKE_UP)


@contextlib.contextmanager
def relayed_interrupts() -> Iterator[None]:
    """Block SIGINT, so that MindSpore's handler never runs, and pass it to Python's handler ourselves.

    Enter it before any thread has started, since threads inherit the block; and again after a fork.
    """
    if sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        yield
        return
    ended = threading.Event()
    relay = threading.Thread(target=_wake_main_thread, args=(ended, threading.get_ident()), name="Ctrl-C", daemon=True)
    with contextlib.ExitStack() as cleanup:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        cleanup.callback(restore_interrupt_handler)
        cleanup.callback(signal.signal, _WAKE_UP, signal.signal(_WAKE_UP, deliver_interrupt))
        cleanup.callback(ended.set)
        relay.start()
        yield
