"""Shares among the ranks what any one has seen, so that all stop after the same update."""

import logging
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mindyolo.distributed.heartbeat import WAIT, Phase
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.model_run import ModelRun
from mindyolo.engine.signals import StopSignals
from mindyolo.engine.throughput import ThroughputMonitor, Timing
from mindyolo.errors import InputError

logger = logging.getLogger(__name__)


@dataclass
class StopFlags:
    group: HostGroup
    signals: StopSignals
    deadline: float | None
    """On `time.monotonic`'s clock."""

    signal: int = 0
    """The signal that has stopped the run on any rank."""
    out_of_time: bool = False

    @property
    def raised(self) -> bool:
        return bool(self.signal) or self.out_of_time

    def sync(self, models: Sequence[ModelRun], throughput: ThroughputMonitor) -> None:
        """Every rank calls this. The last update's timing travels in the same message."""
        self.group.heartbeat("waiting for the other ranks", WAIT, Phase.OTHER_RANKS)
        own = {
            "signal": self.signals.received(),
            "late": self.deadline is not None and time.monotonic() > self.deadline,
            "reasons": [model.progress.stop_reason for model in models],
            "edits": [model.edits for model in models],
            "timing": throughput.take_latest(),
        }
        ranks: list[dict[str, Any]] = self.group.all_gather(own)
        if not self.signal and (number := max(rank["signal"] for rank in ranks)):
            self.signal = number
            logger.info("Received %s. Saving the run ...", signal.Signals(number).name)
        self.out_of_time = any(rank["late"] for rank in ranks)
        for number, model in enumerate(models):
            reasons = (rank["reasons"][number] for rank in ranks)
            model.progress.stop_reason = next(filter(None, reasons), "")
        if any(rank["edits"] != own["edits"] for rank in ranks):
            raise InputError("A hook did not set the same weights on every rank. Call set_weights on all, alike.")
        if self.group.is_leader and all(rank["timing"] for rank in ranks):
            throughput.compare_ranks([Timing(*rank["timing"]) for rank in ranks])
