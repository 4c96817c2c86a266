"""Starting helper processes that cannot outlive their parent, and ending processes of our own."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
GRACE = 3.0  # seconds that a rank has to exit by itself after the watchdog has ended the job
_PR_SET_PDEATHSIG = 1


def stop_signals() -> list[signal.Signals]:
    """Those that this process acts on. Under nohup, SIGHUP stays ignored."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in STOP_SIGNALS if not (number == signal.SIGHUP and under_nohup)]


def python_command(module: str, *arguments: object) -> list[str]:
    """A command that calls `module.main()` in a fresh interpreter with this one's import path.

    Unlike a fork it inherits no device, lock or thread; unlike multiprocessing it does not run the user's script again.
    """
    program = f"import sys; sys.path[:] = {sys.path!r}; import {module}; sys.exit({module}.main())"
    return [sys.executable, "-c", program, *map(str, arguments)]


def start_helper(
    module: str, descriptors: Sequence[int] = (), **options: Any
) -> tuple["subprocess.Popen[bytes]", Connection]:
    """Start `module.main()`, which reaches the returned connection through `parent_connection()`.

    The helper has a session of its own, so a signal to the job's process group is left for the rank to act on.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            python_command(module, theirs.fileno()),
            pass_fds=(theirs.fileno(), *descriptors),
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            **options,
        )
    return process, Connection(ours.detach())


def parent_connection() -> Connection:
    """In a helper: its end of the connection. From now on it ignores the signals that stop a job."""
    for number in STOP_SIGNALS:  # Slurm signals every process of a job, whatever its session
        signal.signal(number, signal.SIG_IGN)
    return Connection(int(sys.argv[1]))


def die_with_parent(number: int = signal.SIGKILL) -> None:
    """Have the kernel send this process a signal when the thread that started it ends."""
    if sys.platform == "linux":
        parent = os.getppid()
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))
        if os.getppid() != parent:
            os._exit(1)


def exit_immediately(code: int) -> NoReturn:
    """End a failed command with no exit handlers. MindSpore's would wait for ranks that have gone, or a broken device.

    Only for a process that is ours. The Python API runs in the user's, and raises an error instead.
    """
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    memory = ", which is what the system sends when memory runs out" if code == -signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-code).name}{memory}"
