"""Starting helper processes that cannot outlive their parent."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
GRACE = 3.0  # seconds that a rank has to leave by itself after the verdict
_PR_SET_PDEATHSIG = 1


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


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    memory = ", which is what the system sends when memory runs out" if code == -signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-code).name}{memory}"
