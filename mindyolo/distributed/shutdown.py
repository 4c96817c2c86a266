"""Keeps a rank whose job has failed from hanging as it exits.

MindSpore's tear-down first waits for all that was launched, which may be a collective with a rank that has gone.
"""

import atexit
import contextlib
import faulthandler
import os
import sys

from mindyolo.runtime.compile import wait_for_device

_PATIENCE = 5  # seconds


def _exit_if_stuck() -> None:
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    with open(os.devnull, "w") as silence, contextlib.suppress(RuntimeError):
        faulthandler.dump_traceback_later(_PATIENCE, exit=True, file=silence)  # a timer that needs no GIL
        try:
            wait_for_device()
        finally:
            faulthandler.cancel_dump_traceback_later()


def guard_exit() -> None:
    """The program goes on, and exits in its own way. Only if the device is stuck by then, it ends with code 1."""
    atexit.register(_exit_if_stuck)
