"""YOLOv5's loss. The matching is done in the loader, by `data.matching`."""

import numpy as np

from mindyolo.config.parts import LossConfig, NetworkConfig
from mindyolo.data.matching import AnchorMatcher
from mindyolo.losses.terms import CrossEntropy, complete_iou
from mindyolo.runtime.framework import Tensor, ms, nn, ops
from mindyolo.runtime.layers import take


class YOLOv5Loss(nn.Cell):
    item_names = ("lbox", "lobj", "lcls")

    def __init__(self, config: LossConfig, matcher: AnchorMatcher, nc: int, gains: tuple[float, ...]) -> None:
        super().__init__()
        self.encoder, self.nc, self.gains = matcher, nc, gains
        self.levels, self.columns = len(matcher.strides), 5 + nc
        balance = (4, 1, 0.4) if self.levels == 3 else (4, 1, 0.25, 0.06, 0.02)[: self.levels]
        self.balance = Tensor(balance, ms.float32)
        self.gain_vector = Tensor(gains, ms.float32)
        self.column_numbers = Tensor(np.arange(self.columns, dtype=np.int32).reshape(-1, 1))
        self.class_numbers = Tensor(np.arange(nc, dtype=np.int32).reshape(-1, 1, 1))
        self.smoothing = config.label_smoothing
        self.zero = Tensor(0, ms.float32)
        self.objectness = CrossEntropy(config.obj_pw, config.fl_gamma)
        self.classes = CrossEntropy(config.cls_pw, config.fl_gamma)

    def construct(self, outputs: tuple[Tensor, ...], places: Tensor, values: Tensor) -> Tensor:
        """The items, with their gains. `places` and `values` are described at AnchorMatcher."""
        planes, cells, classes = ops.unstack(places)
        planes, cells = ops.unstack(planes), ops.unstack(cells)
        picked: tuple[Tensor, ...] = ()
        background: tuple[Tensor, ...] = ()
        weights: tuple[float, ...] = ()
        for level in range(self.levels):
            area = outputs[level].shape[2] * outputs[level].shape[3]
            # Gathering from the flat output spares a transpose of all of it.
            indices = (planes[level] * self.columns + self.column_numbers) * area + cells[level]
            picked = (*picked, take(outputs[level].reshape(-1), indices))
            every_cell = outputs[level].reshape(-1, self.columns, area)[:, 4:5]
            background = (*background, self.objectness(every_cell, self.zero).mean())
            weights = (*weights, 1 / every_cell.size)
        matched = ops.stack(picked, 1)  # (columns, levels, rows)
        real, sets_objectness = values[6], values[7]
        matches = ops.maximum(real.sum(1), 1.0)

        centres = ops.sigmoid(matched[0:2]) * 2 - 0.5
        sizes = ops.square(ops.sigmoid(matched[2:4]) * 2) * values[4:6]
        overlap = complete_iou(centres, sizes, values[0:2], values[2:4])
        box = (((1 - overlap) * real).sum(1) / matches).sum()

        # Every cell was counted as background; a matched one trades that term for its own. So no scatter is needed.
        logits = matched[4]
        trade = self.objectness(logits, ops.stop_gradient(ops.relu(overlap))) - self.objectness(logits, self.zero)
        per_level = ops.stack(background) + (trade * sets_objectness).sum(1) * Tensor(weights, ms.float32)
        objectness = (per_level * self.balance).sum()

        classification = self.zero
        if self.nc > 1:
            targets = ops.cast(classes == self.class_numbers, ms.float32) * (1 - self.smoothing) + self.smoothing / 2
            classification = ((self.classes(matched[5:], targets).mean(0) * real).sum(1) / matches).sum()
        return ops.stack((box, objectness, classification)) * self.gain_vector


def create_loss(config: LossConfig, network: NetworkConfig, nc: int, img_size: int) -> YOLOv5Loss:
    levels = len(network.stride)
    anchors = np.array(network.anchors).reshape(levels, -1, 2)
    gains = (config.box, config.obj, config.cls)
    if config.scale_gains:
        gains = (
            config.box * 3 / levels,
            config.obj * (img_size / 640) ** 2 * 3 / levels,
            config.cls * nc / 80 * 3 / levels,
        )
    return YOLOv5Loss(config, AnchorMatcher(anchors, tuple(network.stride), config.anchor_t), nc, gains)
