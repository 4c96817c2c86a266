"""Keeps a rank whose job has failed from hanging when its program exits.

MindSpore's tear-down first waits for all that was launched, which may be a collective with a rank that has gone.
Nothing can cancel a collective. The commands exit at once after a failure, so this is for users of the Python API.
"""

import atexit
import contextlib
import ctypes
import faulthandler
import os
import threading

from mindyolo.runtime.compat.cluster import cancel_tear_down
from mindyolo.runtime.compile import wait_for_device

_DEVICE_TIMEOUT = 5  # seconds after which the device counts as stuck
_EXIT_TIMEOUT = 60  # seconds for the rest of the exit, if the device is stuck


def _wait_for_device(exiting: threading.Event) -> None:
    exiting.wait()
    with contextlib.suppress(RuntimeError):
        wait_for_device()


def _skip_native_destructors() -> None:
    """Without its tear-down, MindSpore's destructors abort the process. They cannot be skipped one by one."""
    libc = ctypes.CDLL(None)
    libc.fflush(None)
    if hasattr(libc, "on_exit"):  # only glibc has it
        libc.on_exit(libc._exit, None)  # the last handler to be registered runs first, and is given the exit code


def _check_device_at_exit(waiter: threading.Thread, exiting: threading.Event) -> None:
    # The last resort: a timer that needs no GIL, and ends the process with code 1.
    silence = os.open(os.devnull, os.O_WRONLY)
    faulthandler.dump_traceback_later(_EXIT_TIMEOUT, exit=True, file=silence)
    exiting.set()
    waiter.join(_DEVICE_TIMEOUT)
    if waiter.is_alive():
        cancel_tear_down()
        _skip_native_destructors()
    else:
        faulthandler.cancel_dump_traceback_later()
        os.close(silence)


def guard_exit() -> None:
    """The program goes on, and exits with its own code and exit handlers.

    Only if the device is still stuck by then, MindSpore's tear-down and all native destructors are skipped.
    """
    exiting = threading.Event()
    waiter = threading.Thread(target=_wait_for_device, args=(exiting,), name="exit guard", daemon=True)
    waiter.start()  # now, because Python 3.12 starts no thread in an exit handler
    atexit.register(_check_device_at_exit, waiter, exiting)
