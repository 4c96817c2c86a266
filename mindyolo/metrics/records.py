"""The train and eval records of metrics.jsonl: which keys are losses, and which evaluation is the best."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

NOT_LOSSES = ("kind", "epoch", "step", "lr", "loss_scale", "skipped", "data_s", "step_s", "format_version")
"""The other keys of a train record."""
MAIN_METRIC = "main_metric"
"""In an eval record, the key of the scores that decide. It is absent where those at the top do."""
_Record = TypeVar("_Record", bound=Mapping[str, Any])


def main_score(record: Mapping[str, Any]) -> float:
    """The mAP that chooses best.ckpt and decides early stopping."""
    scores = record[record[MAIN_METRIC]] if MAIN_METRIC in record else record
    score: float = scores["map"]
    return score


def best_record(records: Iterable[_Record], split: str) -> _Record | None:
    """The best evaluation of a split; the earlier of two equals."""
    return max((record for record in records if record.get("split") == split), key=main_score, default=None)
