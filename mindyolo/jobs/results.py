"""What a job returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class TrainResult:
    folder: Path
    weights: Path
    """best.ckpt where the run evaluated, otherwise last.ckpt."""
    step: int
    """Updates done."""
    scores: dict[str, Any] | None
    """The eval line of best.ckpt; None without evaluation."""
    stop_reason: str
    """Why the run ended before its last epoch; empty if it did not."""
