"""Lets a rank save its state when mpirun is stopped.

Open MPI 5 kills its ranks a quarter of a second after it has sent them SIGTERM, which is less than an update and a
save. So the process that it started only forwards signals, and the rank runs in a child.
"""

import contextlib
import os
import signal
import sys
import time

from mindyolo.io.subprocess import die_with_parent, stop_signals

_REPORT_DELAY = 1.0  # seconds for the other ranks to report a failure, before mpirun stops showing their output
_STOP_MESSAGE = (
    b"Stopping. Unless one has failed, the ranks now finish their update and save; mpirun does not wait for that. "
    b"Continue with --resume and the run's folder.\n"
)


def outlive_mpirun(speaks: bool) -> None:
    """Returns in the child alone. Call it before MindSpore loads, and only from the command line."""
    sys.stdout.flush()
    die_with_parent()
    child = os.fork()
    if child == 0:
        os.setpgid(0, 0)  # mpirun signals a whole process group
        die_with_parent(signal.SIGTERM)
        return

    def forward(number: int, frame: object) -> None:
        with contextlib.suppress(OSError):
            os.kill(child, number)
            if speaks and number == signal.SIGTERM:
                os.write(1, _STOP_MESSAGE)

    forwarded = (*stop_signals(), signal.SIGUSR2, signal.SIGTSTP, signal.SIGCONT)
    for number in forwarded:
        signal.signal(number, forward)
    _, status = os.waitpid(child, 0)
    code = os.waitstatus_to_exitcode(status)
    for number in forwarded:
        signal.signal(number, signal.SIG_IGN)
    if code:
        time.sleep(_REPORT_DELAY)
    os._exit(code if code >= 0 else 128 - code)
