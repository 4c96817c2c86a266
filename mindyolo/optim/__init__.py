"""Optimizers, the learning rate schedule, weight decay, the loss scale, and the EMA of the weights."""

from mindyolo.optim.ema import EMA
from mindyolo.optim.optimizer import Optimizer, create_optimizer

__all__ = ["EMA", "Optimizer", "create_optimizer"]
