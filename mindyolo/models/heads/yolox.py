"""YOLOX's head: no anchors, and separate convolutions for the classes and for the box."""

import math
from collections.abc import MutableMapping

import numpy as np

from mindyolo.models.heads.base import FLOAT32_EXPONENT, Head, cells_of, each_level, in_a_row
from mindyolo.models.layers.convolutions import Act, ConvNormAct, DWConvNormAct
from mindyolo.models.layers.primitives import Conv2d, LayerOptions
from mindyolo.runtime.ms import Tensor, nn, ops

_FIRST_SCORE = 0.01


class YOLOXHead(Head):
    map_names = ("boxes", "objectness", "classes")
    class_outputs = r"cls_preds\.\d\.(bias|weight)"

    def __init__(
        self,
        options: LayerOptions,
        channels: list[int],
        nc: int,
        stride: list[int],
        is_standard_backbone: bool = True,
        act: Act = True,
        depth_wise: bool = False,
    ) -> None:
        super().__init__(channels, nc, stride)
        width = channels[-1] // 4 if is_standard_backbone else 256
        layer = DWConvNormAct if depth_wise else ConvNormAct
        self.stems = nn.CellList([ConvNormAct(options, c1, width, act=act) for c1 in channels])

        def tower() -> nn.Cell:
            return nn.SequentialCell([layer(options, width, width, 3, act=act) for _ in range(2)])

        self.cls_convs, self.reg_convs = (nn.CellList([tower() for _ in channels]) for _ in range(2))
        self.cls_preds, self.reg_preds, self.obj_preds = (
            nn.CellList([Conv2d(options, width, outputs, 1, bias=True) for _ in channels]) for outputs in (nc, 4, 1)
        )

    def construct(self, features: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        of_boxes: tuple[Tensor, ...] = ()
        of_classes: tuple[Tensor, ...] = ()
        for level in range(self.levels):
            stem = self.stems[level](features[level])
            of_boxes = (*of_boxes, self.reg_convs[level](stem))
            of_classes = (*of_classes, self.cls_convs[level](stem))
        boxes = each_level(self.reg_preds, of_boxes) + each_level(self.obj_preds, of_boxes)
        return boxes + each_level(self.cls_preds, of_classes)

    def parts(self, outputs: tuple[Tensor, ...]) -> tuple[Tensor, Tensor, Tensor]:
        """The raw boxes, objectness and classes, each (batch, channels, cells)."""
        maps = self.by_name(outputs)
        return in_a_row(maps["boxes"]), in_a_row(maps["objectness"]), in_a_row(maps["classes"])

    def boxes(
        self, raw: Tensor, centres: Tensor, steps: Tensor, limit: float = FLOAT32_EXPONENT
    ) -> tuple[Tensor, Tensor]:
        """Centres and sizes, each (batch, 2, cells), in pixels. The offsets count from a cell's corner."""
        offsets, logarithms = ops.split(raw, 2, 1)
        return centres + (offsets - 0.5) * steps, ops.exp(ops.minimum(logarithms, limit)) * steps

    def decode(self, outputs: tuple[Tensor, ...]) -> Tensor:
        raw, objectness, classes = self.parts(outputs)
        centres, steps = cells_of(self.by_name(outputs)["boxes"], self.strides)
        boxes = self.boxes(raw, centres, steps)
        return ops.concat((*boxes, ops.sigmoid(objectness), ops.sigmoid(classes)), 1).transpose(0, 2, 1)

    def initialise(self, tensors: MutableMapping[str, np.ndarray]) -> None:
        for level in range(self.levels):
            for branch in ("cls_preds", "obj_preds"):
                tensors[f"{branch}.{level}.bias"][...] = math.log(_FIRST_SCORE / (1 - _FIRST_SCORE))
