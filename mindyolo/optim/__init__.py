"""The update rule, its schedule, loss scaling and the averaged weights."""

from mindyolo.optim.ema import EMA
from mindyolo.optim.sgd import SGD, create_optimizer

__all__ = ["EMA", "SGD", "create_optimizer"]
