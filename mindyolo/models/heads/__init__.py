"""Detection heads: the last convolutions, and the decoding of their output into boxes."""

from mindyolo.models.heads.anchored import YOLOv4Head, YOLOv5Head, YOLOv7Head
from mindyolo.models.heads.base import Head
from mindyolo.models.heads.distribution import YOLOv8Head, YOLOv9Head, YOLOv10Head, YOLOv11Head
from mindyolo.models.heads.yolox import YOLOXHead

HEADS: dict[str, type[Head]] = {
    "YOLOv3Head": YOLOv5Head,
    **{
        head.__name__: head
        for head in (YOLOv4Head, YOLOv5Head, YOLOv7Head, YOLOv8Head, YOLOv9Head, YOLOv10Head, YOLOv11Head, YOLOXHead)
    },
}

__all__ = ["HEADS", "Head"]
