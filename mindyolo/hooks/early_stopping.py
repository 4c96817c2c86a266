"""Stops a run that no longer improves."""

from collections.abc import Mapping
from typing import Any

from mindyolo.engine.hook import Hook, Run


class EarlyStopping(Hook):
    """Counts evaluations of `split` since its best mAP; with a patience of 0 too, so that a resume can set one."""

    priority = 70

    def __init__(self, split: str, patience: int) -> None:
        self._split = split
        self._patience = patience
        self._best = -1.0
        self._stale = 0

    def on_eval(self, run: Run, record: Mapping[str, Any]) -> None:
        if record["split"] != self._split:
            return
        self._best, self._stale = max(self._best, record["map"]), 0 if record["map"] > self._best else self._stale + 1
        if self._patience and self._stale >= self._patience:
            run.stop(f"mAP has not passed {self._best:.3f} in {self._stale} evaluations (--patience)")

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "stale": self._stale}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best = state["best"]
        self._stale = state["stale"]
