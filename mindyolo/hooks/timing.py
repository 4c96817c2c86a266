"""Keeps timing.json: where rank 0's time has gone, over every command that has worked on the run."""

import contextlib
import json
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mindyolo.engine.hook import Hook, Run
from mindyolo.files import write_atomic
from mindyolo.report.record import FORMAT_VERSION, read_document

# By how the rank describes its work begins. All else is starting up.
_KINDS = {
    "compiling": ("compiling",),
    "training": ("computing gradients", "updating the weights"),
    "waiting for data": ("waiting for data",),
    "waiting for other ranks": ("waiting for the other ranks",),
    "evaluating": ("evaluating", "scoring"),
    "saving": ("saving", "waiting for the disk", "uploading"),
    "logs and hooks": ("running", "drawing"),
}


class TimingLog(Hook):
    """It is no part of the saved state: work that a kill has undone was still paid for."""

    priority = 30

    def __init__(self, path: Path, spent: Callable[[], Mapping[str, float]], started: float) -> None:
        self._path, self._spent, self._started = path, spent, started
        self._before = read_document(path)

    def _write(self, run: Run, record: Mapping[str, Any] | None = None) -> None:
        spent = self._spent()
        own = {
            kind: sum(each for what, each in spent.items() if what.startswith(words)) for kind, words in _KINDS.items()
        }
        seconds = Counter({"starting up": time.monotonic() - self._started - sum(own.values()), **own})
        seconds.update(self._before.get("seconds", {}))
        document = {"format_version": FORMAT_VERSION, "commands": self._before.get("commands", 0) + 1}
        document |= {"ranks": run.ranks, "step": run.step, "epochs_done": run.epoch - 1 + run.batch / run.batches}
        with contextlib.suppress(OSError):  # the metrics' file reports a full disk
            write_atomic(self._path, json.dumps(document | {"seconds": {k: round(v, 2) for k, v in seconds.items()}}))

    on_log = on_eval = on_train_end = _write
