"""Losses. Each is fixed-shape, float32, and finite with no boxes."""

from mindyolo.losses.yolov5 import YOLOv5Loss, create_loss

__all__ = ["YOLOv5Loss", "create_loss"]
