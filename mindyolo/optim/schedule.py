"""The learning rate schedule (`optimizer.lr_scheduler`) and the warmup, as pure functions of progress.

The warmup also ramps up the momentum and, on request, gradient accumulation.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mindyolo.config.sections import YOLO_STYLE, OptimizerConfig

_DEFAULT_LR_SCHEDULERS: dict[str | None, str] = {
    "yolov3": "cosine",
    "yolov4": "cosine",
    "yolov5": "linear",
    "yolov7": "cosine",
    "yolov8": "linear",
}
"""By `optimizer.group_param`. For any other value the learning rate is constant."""


class StepValues(NamedTuple):
    """The scheduled values of one update."""

    learning_rate: float
    bias_learning_rate: float
    momentum: float


@dataclass(frozen=True)
class Schedule:
    """`progress` counts the batches consumed, so accumulation and skipped updates cannot stretch the schedule."""

    config: OptimizerConfig
    epochs: int
    batches: int
    """In an epoch."""
    accumulate: int = 1
    ramp_accumulation: bool = False

    @property
    def lr_scheduler(self) -> str:
        return self.config.lr_scheduler or _DEFAULT_LR_SCHEDULERS.get(self.config.group_param, "constant")

    @property
    def warmup_batches(self) -> int:
        return max(round(self.config.warmup_epochs * self.batches), self.config.min_warmup_step)

    def rates(self, progress: int) -> StepValues:
        config = self.config
        scheduled = self._learning_rate(progress)
        if progress >= self.warmup_batches:
            return StepValues(scheduled, scheduled, config.momentum)

        fraction = progress / self.warmup_batches
        first_momentum = config.momentum if config.warmup_momentum is None else config.warmup_momentum
        momentum = first_momentum + (config.momentum - first_momentum) * fraction
        learning_rate = self._warmup_learning_rate(fraction, scheduled)
        bias_learning_rate = learning_rate
        if config.group_param in YOLO_STYLE and config.warmup_bias_lr is not None:
            bias_learning_rate = self._warmup_bias_learning_rate(progress, config.warmup_bias_lr, scheduled)
        return StepValues(learning_rate, bias_learning_rate, momentum)

    def _learning_rate(self, progress: int) -> float:
        """Without the warmup."""
        config = self.config
        if config.by_epoch:
            progress -= progress % self.batches
        start = self.warmup_batches if self.lr_scheduler == "yolox" else 0
        end = (self.epochs - config.cooldown_epochs) * self.batches
        elapsed = max(progress - start, 0)
        fraction = min(elapsed / max(end - start, 1), 1)
        if self.lr_scheduler == "constant":
            decayed = 0.0
        elif self.lr_scheduler == "linear":
            decayed = fraction
        else:  # cosine and yolox
            decayed = (1 - math.cos(math.pi * fraction)) / 2
        return config.lr_init * (config.start_factor + (config.end_factor - config.start_factor) * decayed)

    def _warmup_learning_rate(self, fraction: float, scheduled: float) -> float:
        if self.lr_scheduler == "yolox":
            return scheduled * (0.01 + 0.99 * fraction**2)
        if self.config.group_param == "yolov4":
            return fraction * self.config.lr_init
        return fraction * scheduled

    def _warmup_bias_learning_rate(self, progress: int, first: float, scheduled: float) -> float:
        """Linear, from `first` to `scheduled`. YOLOv7's passes through `lr_init` after three epochs."""
        rate_at = {0: first, self.warmup_batches: scheduled}
        three_epochs = 3 * self.batches
        if self.config.group_param == "yolov7" and three_epochs < self.warmup_batches:
            rate_at[three_epochs] = self.config.lr_init
        points = sorted(rate_at)
        return float(np.interp(progress, points, [rate_at[point] for point in points]))

    def batches_in_update(self, progress: int) -> int:
        """How many batches the update that starts here accumulates. An update never reaches into the next epoch."""
        count = self.accumulate
        if self.ramp_accumulation and progress < self.warmup_batches:
            count = round(1 + (count - 1) * progress / self.warmup_batches)
        left_in_epoch = self.batches - progress % self.batches
        return min(count, left_in_epoch)
