"""Distributed YOLO training on MindSpore. The names exported here are the public API; all else is internal."""

import importlib

__version__ = "1.0.0"

# Loading a subpackage binds its name here. So `export/` is loaded first, and the function then takes the name for good.
importlib.import_module("mindyolo.export")

from mindyolo.api import Model, evaluate, export, load, predict, train
from mindyolo.config.registry import register_layer, register_loss, register_transform
from mindyolo.engine.hook import Hook, Run
from mindyolo.errors import InputError, MindYoloError
from mindyolo.jobs.results import EvalResult, ExportResult, Prediction, PredictResult, TrainResult
from mindyolo.runtime import onednn as _onednn

_onednn.cap_when_mindspore_loads()

__all__ = [
    "EvalResult",
    "ExportResult",
    "Hook",
    "InputError",
    "MindYoloError",
    "Model",
    "PredictResult",
    "Prediction",
    "Run",
    "TrainResult",
    "evaluate",
    "export",
    "load",
    "predict",
    "register_layer",
    "register_loss",
    "register_transform",
    "train",
]
