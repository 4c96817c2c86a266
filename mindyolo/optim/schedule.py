"""Learning rate, momentum and accumulation as pure functions of progress."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mindyolo.config.sections import YOLO_STYLE, OptimizerConfig

_DEFAULT_SHAPES = {"yolov5": "linear", "yolov8": "linear", "yolov3": "cosine", "yolov4": "cosine", "yolov7": "cosine"}


class Rates(NamedTuple):
    rate: float
    bias_rate: float
    momentum: float


@dataclass(frozen=True)
class Schedule:
    """Progress counts the batches consumed, so accumulation and skipped updates cannot stretch it."""

    config: OptimizerConfig
    epochs: int
    batches: int
    """In an epoch."""
    accumulate: int = 1
    ramp_accumulation: bool = False

    @property
    def shape(self) -> str:
        return self.config.lr_scheduler or _DEFAULT_SHAPES.get(self.config.group_param or "", "constant")

    @property
    def warmup(self) -> int:
        return max(round(self.config.warmup_epochs * self.batches), self.config.min_warmup_step)

    def _after_warmup(self, progress: int) -> float:
        config = self.config
        if config.by_epoch:
            progress -= progress % self.batches
        start = self.warmup if self.shape == "yolox" else 0
        length = max((self.epochs - config.cooldown_epochs) * self.batches - start, 1)
        done = min(max(progress - start, 0) / length, 1)
        if self.shape != "linear":
            done = 0 if self.shape == "constant" else (1 - math.cos(math.pi * done)) / 2
        return config.lr_init * (config.start_factor + (config.end_factor - config.start_factor) * done)

    def rates(self, progress: int) -> Rates:
        config = self.config
        rate = self._after_warmup(progress)
        if progress >= self.warmup:
            return Rates(rate, rate, config.momentum)
        done = progress / self.warmup
        first_momentum = config.momentum if config.warmup_momentum is None else config.warmup_momentum
        momentum = first_momentum + (config.momentum - first_momentum) * done
        if self.shape == "yolox":
            warm = rate * (0.01 + 0.99 * done**2)
        else:
            warm = done * (config.lr_init if config.group_param == "yolov4" else rate)
        if config.group_param not in YOLO_STYLE or config.warmup_bias_lr is None:
            return Rates(warm, warm, momentum)
        knots = {0: config.warmup_bias_lr, self.warmup: rate}
        if config.group_param == "yolov7" and 3 * self.batches < self.warmup:
            knots[3 * self.batches] = config.lr_init
        places = sorted(knots)
        return Rates(warm, float(np.interp(progress, places, [knots[place] for place in places])), momentum)

    def batches_in_update(self, progress: int) -> int:
        """How many batches the update that starts here sums. An update never reaches into the next epoch."""
        count = self.accumulate
        if self.ramp_accumulation and progress < self.warmup:
            count = round(1 + (count - 1) * progress / self.warmup)
        return min(count, self.batches - progress % self.batches)
