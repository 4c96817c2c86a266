"""Early stopping: ends a run whose validation mAP no longer improves."""

from collections.abc import Mapping
from typing import Any

from mindyolo.engine.hook import Hook, Run
from mindyolo.metrics.records import VAL_VERSION, main_score, val_version


class EarlyStopping(Hook):
    """Counts evaluations of `split` since its best mAP; with a patience of 0 too, so that a resume can set one."""

    priority = 70

    def __init__(self, split: str, patience: int) -> None:
        self._split = split
        self._patience = patience
        self._best = -1.0
        self._stale = 0
        self._version = 1

    def on_eval(self, run: Run, record: Mapping[str, Any]) -> None:
        if record["split"] != self._split:
            return
        if val_version(record) != self._version:
            self._version = val_version(record)
            self._best = -1.0
        score = main_score(record)
        self._stale = 0 if score > self._best else self._stale + 1
        self._best = max(self._best, score)
        if self._patience and self._stale >= self._patience:
            run.stop(f"mAP has not passed {self._best:.3f} in {self._stale} evaluations (--patience)")

    def state_dict(self) -> dict[str, Any]:
        version = {VAL_VERSION: self._version} if self._version > 1 else {}
        return {"best": self._best, "stale": self._stale, **version}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best = state["best"]
        self._stale = state["stale"]
        self._version = val_version(state)
