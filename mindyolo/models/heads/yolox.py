"""YOLOX's head: anchor-free, and decoupled into separate convolutions for the classes and for the box."""

import math
from collections.abc import MutableMapping

import numpy as np

from mindyolo.models.heads.base import FLOAT32_EXPONENT, Head, cells_of, each_level, flatten_levels
from mindyolo.models.layers.convolutions import Act, ConvNormAct, DWConvNormAct
from mindyolo.models.layers.primitives import Conv2d, LayerOptions
from mindyolo.runtime.ms import Tensor, nn, ops

_PRIOR_PROBABILITY = 0.01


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

        def predictors(outputs: int) -> nn.CellList:
            return nn.CellList([Conv2d(options, width, outputs, 1, bias=True) for _ in channels])

        self.cls_convs = nn.CellList([tower() for _ in channels])
        self.reg_convs = nn.CellList([tower() for _ in channels])
        self.cls_preds = predictors(nc)
        self.reg_preds = predictors(4)
        self.obj_preds = predictors(1)

    def construct(self, features: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        box_features: tuple[Tensor, ...] = ()
        class_features: tuple[Tensor, ...] = ()
        for level in range(self.levels):
            stem = self.stems[level](features[level])
            box_features = (*box_features, self.reg_convs[level](stem))
            class_features = (*class_features, self.cls_convs[level](stem))
        boxes = each_level(self.reg_preds, box_features)
        objectness = each_level(self.obj_preds, box_features)
        classes = each_level(self.cls_preds, class_features)
        return boxes + objectness + classes

    def parts(self, outputs: tuple[Tensor, ...]) -> tuple[Tensor, Tensor, Tensor]:
        """The raw boxes, objectness and classes, each (batch, channels, cells)."""
        maps = self.by_name(outputs)
        return flatten_levels(maps["boxes"]), flatten_levels(maps["objectness"]), flatten_levels(maps["classes"])

    def boxes(
        self, raw: Tensor, centres: Tensor, steps: Tensor, limit: float = FLOAT32_EXPONENT
    ) -> tuple[Tensor, Tensor]:
        """Centres and sizes, each (batch, 2, cells), in pixels. The offsets count from a cell's corner."""
        offsets, log_sizes = ops.split(raw, 2, 1)
        box_centres = centres + (offsets - 0.5) * steps
        sizes = ops.exp(ops.minimum(log_sizes, limit)) * steps
        return box_centres, sizes

    def decode(self, outputs: tuple[Tensor, ...]) -> Tensor:
        raw, objectness, classes = self.parts(outputs)
        centres, steps = cells_of(self.by_name(outputs)["boxes"], self.strides)
        box_centres, sizes = self.boxes(raw, centres, steps)
        columns = (box_centres, sizes, ops.sigmoid(objectness), ops.sigmoid(classes))
        return ops.concat(columns, 1).transpose(0, 2, 1)

    def initialise(self, tensors: MutableMapping[str, np.ndarray]) -> None:
        for level in range(self.levels):
            for branch in ("cls_preds", "obj_preds"):
                tensors[f"{branch}.{level}.bias"][...] = math.log(_PRIOR_PROBABILITY / (1 - _PRIOR_PROBABILITY))
