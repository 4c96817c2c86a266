"""The update rule, its schedule, loss scaling and the averaged weights."""

from mindyolo.optim.ema import EMA
from mindyolo.optim.optimizer import Optimizer, create_optimizer

__all__ = ["EMA", "Optimizer", "create_optimizer"]
