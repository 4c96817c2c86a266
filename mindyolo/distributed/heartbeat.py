"""What a rank says about its work: to the watchdog, and to the clock that times the run."""

import enum
from typing import Protocol

# What a rank may be doing. When no rank makes progress, the culprit is the one whose kind comes first here.
SUSPENDED = 0  # by Ctrl-Z, a signal or a debugger; no hang if every rank is
WORK = 1  # brief work on the host
SLOW = 2  # work on the host that may take any time; never a wait for the device, since those can spin
WARM_UP = 3  # work for the device whose kernels may first have to be built, which may take any time
COLLECTIVE = 4  # any other work for the device, which may wait for the other ranks
WAIT = 5  # for the other ranks, on the host


class Phase(enum.Enum):
    """What a stretch of a rank's time is counted as."""

    STARTING = enum.auto()
    COMPILING = enum.auto()
    DATA = enum.auto()
    GRADIENTS = enum.auto()
    UPDATE = enum.auto()
    OTHER_RANKS = enum.auto()
    EVALUATING = enum.auto()
    SAVING = enum.auto()
    HOOKS = enum.auto()


class Heartbeat(Protocol):
    def __call__(self, what: str, kind: int = WORK, phase: Phase = Phase.STARTING) -> None:
        """`what` is for people, in the message of a failure. `kind` tells the watchdog how long it may take."""


def no_heartbeat(what: str, kind: int = WORK, phase: Phase = Phase.STARTING) -> None:
    """For a job of one process, which is not watched for hangs."""
