"""Losses. Each is fixed-shape, float32, and finite with no boxes."""

from typing import Any

from mindyolo.config.losses import KEYS, TASK_ALIGNED
from mindyolo.config.schema import Config
from mindyolo.errors import InputError
from mindyolo.losses.base import Loss
from mindyolo.losses.registered import RegisteredLoss
from mindyolo.losses.task_aligned import TaskAlignedLoss
from mindyolo.losses.yolov4 import YOLOv4Loss
from mindyolo.losses.yolov5 import YOLOv5Loss
from mindyolo.losses.yolov7 import YOLOv7Loss
from mindyolo.losses.yolox import YOLOXLoss
from mindyolo.models.heads import Head

__all__ = ["Loss", "create_loss"]

_LOSSES: dict[str, Any] = {
    "YOLOv3Loss": YOLOv5Loss,
    "YOLOv4Loss": YOLOv4Loss,
    "YOLOv5Loss": YOLOv5Loss,
    "YOLOv7Loss": YOLOv7Loss,
    "YOLOXLoss": YOLOXLoss,
    **dict.fromkeys(TASK_ALIGNED, TaskAlignedLoss),
}


def create_loss(config: Config, head: Head) -> Loss:
    if config.standard_loss not in head.losses:
        raise InputError(
            f"{config.standard_loss} cannot train this network's {type(head).__name__}. "
            f"Set loss.name to {' or '.join(head.losses)}, and network.model_name to its family."
        )
    loss: Loss = _LOSSES[config.standard_loss](config, head)
    return loss if config.loss.name in KEYS else RegisteredLoss(config, head, loss)
