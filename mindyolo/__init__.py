"""Distributed YOLO training on MindSpore. The names exported here are the public API; all else is internal."""

__version__ = "1.0.0"

from mindyolo.api import train
from mindyolo.config.plugins import register_layer, register_loss, register_transform
from mindyolo.engine.hook import Hook, Run
from mindyolo.errors import InputError, MindYoloError
from mindyolo.jobs.results import TrainResult

__all__ = [
    "Hook",
    "InputError",
    "MindYoloError",
    "Run",
    "TrainResult",
    "register_layer",
    "register_loss",
    "register_transform",
    "train",
]
