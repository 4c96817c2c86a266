"""Shows the run: a line per log record, and on a terminal a bar with the time left."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from mindyolo.engine.hook import Hook, Run
from mindyolo.io.logging import clock, progress_bar
from mindyolo.metrics.records import NOT_LOSSES
from mindyolo.metrics.table import headline

logger = logging.getLogger(__name__)


def _figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.4f}"


def _epoch(run: Run) -> str:
    return f"{run.member:<{max(map(len, run.members))}}  Epoch {run.epoch}/{run.epochs}".lstrip()


class ConsoleLog(Hook):
    priority = 90

    def __init__(self) -> None:
        self._open = contextlib.ExitStack()
        self._marks: deque[tuple[float, int]] = deque(maxlen=1000)  # when, and the batches done by then
        self._loss = ""
        self._loss_read = 0.0

    @staticmethod
    def _done(run: Run) -> int:
        return (run.epoch - 1) * run.batches + run.batch

    def _time_left(self, run: Run) -> str:
        """From the recent pace, which includes evaluation once one has passed."""
        if len(self._marks) < 2:
            return "-:--:--"
        (start, first) = self._marks[0]
        (now, done) = self._marks[-1]
        return clock((now - start) / (done - first) * (run.epochs * run.batches - done))

    def on_train_start(self, run: Run) -> None:
        self._bar = self._open.enter_context(progress_bar("Starting", run.epochs * run.batches))

    def on_update(self, run: Run) -> None:
        now = time.monotonic()
        self._marks.append((now, self._done(run)))
        if self._bar.visible:
            if now - self._loss_read > 1:
                self._loss = _figure(run.losses()["loss"])
                self._loss_read = now
            detail = f"batch {run.batch}/{run.batches}  loss {self._loss}  {self._time_left(run)} left"
            self._bar.show(_epoch(run), self._done(run), detail)

    def on_log(self, run: Run, record: Mapping[str, Any]) -> None:
        losses = "  ".join(f"{name} {_figure(value)}" for name, value in record.items() if name not in NOT_LOSSES)
        skipped = f"  skipped {record['skipped']} (scale {record['loss_scale']:g})" if record["skipped"] else ""
        place = f"{_epoch(run)}  batch {run.batch}/{run.batches}"
        times = f"step {record['step_s']:.2f}s  data {record['data_s']:.2f}s  {self._time_left(run)} left"
        logger.info("%s  %s  lr %.5f%s  %s", place, losses, record["lr"], skipped, times)

    def on_eval(self, run: Run, record: Mapping[str, Any]) -> None:
        logger.info("%s  %s: %s", _epoch(run), record["split"], headline(record))

    def on_train_end(self, run: Run) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()
