"""Lets a rank save its state when mpirun is stopped.

Open MPI 5 kills its ranks a quarter of a second after it has sent them SIGTERM, which is less than an update and a
save. So the process that it started stays behind as a stand-in, and the rank goes on in a child.
"""

import contextlib
import os
import signal
import sys
import time

from mindyolo.io.subprocess import STOP_SIGNALS, die_with_parent

_PASSED_ON = (*STOP_SIGNALS, signal.SIGUSR2, signal.SIGTSTP, signal.SIGCONT)
_LAST_WORDS = 1.0  # seconds for the other ranks to report a failure, before mpirun stops showing their output
_NOTE = (
    b"Stopping. Unless one has failed, the ranks now finish their update and save; mpirun does not wait for that. "
    b"Go on with --resume auto.\n"
)


def outlive_mpirun(speaks: bool) -> None:
    """Returns in the child alone. Call it before MindSpore loads."""
    sys.stdout.flush()
    die_with_parent()
    child = os.fork()
    if child == 0:
        os.setpgid(0, 0)  # mpirun signals a whole process group
        die_with_parent(signal.SIGTERM)
        return

    def pass_on(number: int, frame: object) -> None:
        with contextlib.suppress(OSError):
            os.kill(child, number)
            if speaks and number == signal.SIGTERM:
                os.write(1, _NOTE)

    for number in _PASSED_ON:
        signal.signal(number, pass_on)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for number in _PASSED_ON:
        signal.signal(number, signal.SIG_IGN)
    if code:
        time.sleep(_LAST_WORDS)
    os._exit(code if code >= 0 else 128 - code)
