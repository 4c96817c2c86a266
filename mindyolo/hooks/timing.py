"""Keeps timing.json: where rank 0's time has gone, over every command that has worked on the run."""

import contextlib
import json
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mindyolo.distributed.heartbeat import Phase
from mindyolo.engine.hook import Hook, Run
from mindyolo.io.files import write_atomic
from mindyolo.visualize.run_reader import FORMAT_VERSION, read_document

# The headings of timing.json. All other time is starting up.
_HEADINGS = {
    "compiling": (Phase.COMPILING,),
    "training": (Phase.GRADIENTS, Phase.UPDATE),
    "waiting for data": (Phase.DATA,),
    "waiting for other ranks": (Phase.OTHER_RANKS,),
    "evaluating": (Phase.EVALUATING,),
    "saving": (Phase.SAVING,),
    "logs and hooks": (Phase.HOOKS,),
}


class TimingLog(Hook):
    """It is no part of the saved state: work that a kill has undone was still paid for."""

    priority = 30

    def __init__(self, path: Path, spent: Callable[[], Mapping[Phase, float]], started: float) -> None:
        self._path = path
        self._spent = spent
        self._started = started
        self._before = read_document(path)

    def _write(self, run: Run, record: Mapping[str, Any] | None = None) -> None:
        spent = self._spent()
        own = {heading: sum(spent[phase] for phase in phases) for heading, phases in _HEADINGS.items()}
        seconds = Counter({"starting up": time.monotonic() - self._started - sum(own.values()), **own})
        seconds.update(self._before.get("seconds", {}))
        document = {
            "format_version": FORMAT_VERSION,
            "commands": self._before.get("commands", 0) + 1,
            "ranks": run.ranks,
            "step": run.step,
            "epochs_done": run.epoch - 1 + run.batch / run.batches,
            "seconds": {heading: round(total, 2) for heading, total in seconds.items()},
        }
        with contextlib.suppress(OSError):  # the metrics' file reports a full disk
            write_atomic(self._path, json.dumps(document))

    on_log = on_eval = on_train_end = _write
