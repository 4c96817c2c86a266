"""Heads from YOLOv8 on: no anchors or objectness, and a distribution over the distance to each side of the box.

In training, YOLOv9 and YOLOv10 also give the maps of a second pair of branches.
"""

import math
from collections.abc import MutableMapping, Sequence
from typing import ClassVar

import numpy as np

from mindyolo.models.heads.base import Head, cells_of, each_level, in_a_row
from mindyolo.models.layers.convolutions import ConvNormAct, depthwise
from mindyolo.models.layers.primitives import Conv2d, LayerOptions
from mindyolo.runtime.ms import Tensor, nn, ops


def _branches(
    options: LayerOptions, channels: Sequence[int], hidden: int, outputs: int, groups: int = 1
) -> nn.CellList:
    def branch(c1: int) -> list[nn.Cell]:
        first = ConvNormAct(options, c1, hidden, 3)
        second = ConvNormAct(options, hidden, hidden, 3, g=groups)
        return [first, second, Conv2d(options, hidden, outputs, 1, g=groups, bias=True)]

    return nn.CellList([nn.SequentialCell(branch(c1)) for c1 in channels])


def _light_branches(options: LayerOptions, channels: Sequence[int], hidden: int, outputs: int) -> nn.CellList:
    def branch(c1: int) -> list[nn.Cell]:
        pairs = (nn.SequentialCell([depthwise(options, c), ConvNormAct(options, c, hidden)]) for c in (c1, hidden))
        return [*pairs, Conv2d(options, hidden, outputs, 1, bias=True)]

    return nn.CellList([nn.SequentialCell(branch(c1)) for c1 in channels])


def _box_branches(options: LayerOptions, channels: Sequence[int], bins: int, groups: int = 1) -> nn.CellList:
    hidden = math.ceil(max(16, channels[0] // 4, 4 * bins) / groups) * groups
    return _branches(options, channels, hidden, 4 * bins, groups)


class Expectation(nn.Cell):
    """From (batch, 4, bins, cells) chances to (batch, 4, cells) distances."""

    def __init__(self, options: LayerOptions, bins: int) -> None:
        super().__init__()
        self.numbers = Tensor(np.arange(bins, dtype=np.float32).reshape(1, bins))
        # A matrix product is the quickest form, but an Ascend 910A would compute it in float16.
        self.elementwise = options.target == "Ascend"

    def construct(self, probs: Tensor) -> Tensor:
        batch, _, bins, cells = probs.shape
        if self.elementwise:
            return (probs * self.numbers.reshape(bins, 1)).sum(2)
        return ops.matmul(self.numbers, probs.reshape(-1, bins, cells)).reshape(batch, 4, cells)


class DistributionHead(Head):
    map_names: ClassVar[tuple[str, ...]] = ("boxes", "classes")
    has_objectness = False
    class_outputs = r"(one2one_)?cv[35]\.\d\.2\.(bias|weight)"
    class_branch = r"(one2one_)?cv[35]\..*"
    pairs: ClassVar[tuple[tuple[str, str], ...]] = (("cv2", "cv3"),)
    """The names of each box branch and class branch."""

    def __init__(self, options: LayerOptions, channels: list[int], nc: int, reg_max: int, stride: list[int]) -> None:
        super().__init__(channels, nc, stride)
        self.options = options
        self.bins = reg_max
        self.bin_numbers = Tensor(np.arange(reg_max, dtype=np.float32).reshape(-1, 1))
        self.distances = Expectation(options, reg_max)
        self.softmax = ops.Softmax(2)

    def distributions(self, flat: Tensor) -> Tensor:
        """(batch, 4, bins, cells): the chance of each distance, in cells, to the left, top, right and bottom."""
        return self.softmax(flat.reshape(flat.shape[0], 4, self.bins, -1))

    def boxes(self, distances: Tensor, centres: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Centres and sizes, each (batch, 2, cells), in pixels."""
        before, after = ops.split(distances * steps, 2, 1)
        return centres + ops.mul(after - before, 0.5), before + after

    def decode(self, outputs: tuple[Tensor, ...]) -> Tensor:
        maps = self.by_name(outputs)
        centres, steps = cells_of(maps["boxes"], self.strides)
        boxes = self.boxes(self.distances(self.distributions(in_a_row(maps["boxes"]))), centres, steps)
        scores = ops.sigmoid(in_a_row(maps["classes"]))
        return ops.concat((*boxes, scores), 1).transpose(0, 2, 1)

    def initialise(self, tensors: MutableMapping[str, np.ndarray]) -> None:
        """About 5 objects in a 640-pixel image."""
        for box, classes in self.pairs:
            for level, stride in enumerate(self.strides):
                tensors[f"{box}.{level}.2.bias"][...] = 1
                tensors[f"{classes}.{level}.2.bias"][...] = math.log(5 / self.nc / (640 / stride) ** 2)

    def constants(self) -> dict[str, np.ndarray]:
        bins = np.arange(self.bins, dtype=np.float32).reshape(1, -1, 1, 1)
        return {"stride": np.array(self.strides, np.int32), "dfl.conv.weight": bins}

    def construct(self, features: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return each_level(self.cv2, features) + each_level(self.cv3, features)


class YOLOv8Head(DistributionHead):
    def __init__(self, options: LayerOptions, channels: list[int], nc: int, reg_max: int, stride: list[int]) -> None:
        super().__init__(options, channels, nc, reg_max, stride)
        self.cv2 = _box_branches(options, channels, reg_max)
        self.cv3 = _branches(options, channels, max(channels[0], nc), nc)


class YOLOv11Head(DistributionHead):
    def __init__(self, options: LayerOptions, channels: list[int], nc: int, reg_max: int, stride: list[int]) -> None:
        super().__init__(options, channels, nc, reg_max, stride)
        self.cv2 = _box_branches(options, channels, reg_max)
        self.cv3 = _light_branches(options, channels, max(channels[0], nc), nc)


class YOLOv10Head(DistributionHead):
    """It predicts with branches that learn one cell for each object, and so needs no NMS.

    The features learn from the second pair alone, which is assigned many cells.
    """

    map_names = ("boxes", "classes", "auxiliary_boxes", "auxiliary_classes")
    pairs = (("one2one_cv2", "one2one_cv3"), ("cv2", "cv3"))

    def __init__(self, options: LayerOptions, channels: list[int], nc: int, reg_max: int, stride: list[int]) -> None:
        super().__init__(options, channels, nc, reg_max, stride)
        hidden = max(channels[0], min(nc, 100))
        self.cv2, self.one2one_cv2 = (_box_branches(options, channels, reg_max) for _ in range(2))
        self.cv3, self.one2one_cv3 = (_light_branches(options, channels, hidden, nc) for _ in range(2))

    def construct(self, features: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        fixed = ops.stop_gradient(features)
        outputs = each_level(self.one2one_cv2, fixed) + each_level(self.one2one_cv3, fixed)
        if self.training:
            outputs = outputs + each_level(self.cv2, features) + each_level(self.cv3, features)
        return outputs


class YOLOv9Head(DistributionHead):
    """Its first sources are those of an auxiliary path, which only helps in training."""

    map_names = ("boxes", "classes", "auxiliary_boxes", "auxiliary_classes")
    sources_per_level = 2
    pairs = (("cv4", "cv5"), ("cv2", "cv3"))

    def __init__(self, options: LayerOptions, channels: list[int], nc: int, reg_max: int, stride: list[int]) -> None:
        super().__init__(options, channels, nc, reg_max, stride)
        paths = channels[: self.levels], channels[self.levels :]
        self.cv2, self.cv4 = (_box_branches(options, path, reg_max, groups=4) for path in paths)
        self.cv3, self.cv5 = (_branches(options, path, max(path[0], min(2 * nc, 128)), nc) for path in paths)

    def construct(self, features: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        auxiliary = features[: self.levels]
        main = features[self.levels :]
        outputs = each_level(self.cv4, main) + each_level(self.cv5, main)
        if self.training:
            outputs = outputs + each_level(self.cv2, auxiliary) + each_level(self.cv3, auxiliary)
        return outputs

    def constants(self) -> dict[str, np.ndarray]:
        constants = super().constants()
        return constants | {"dfl2.conv.weight": constants["dfl.conv.weight"]}
