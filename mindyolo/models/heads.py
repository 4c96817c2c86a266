"""Detection heads: the last convolutions, and the decoding of their output into boxes."""

import math

import numpy as np

from mindyolo.runtime.framework import Tensor, ms, nn, ops
from mindyolo.runtime.layers import Conv2d, Numerics

BOX_COLUMNS = 5  # x, y, width, height, objectness


class YOLOv5Head(nn.Cell):
    """Gives each level as float32 (batch, anchors * (5 + classes), height, width), anchor by anchor."""

    def __init__(
        self, numerics: Numerics, channels: list[int], nc: int, anchors: list[list[float]], stride: list[int]
    ) -> None:
        super().__init__()
        if len(channels) != len(stride):
            raise ValueError(f"it has {len(channels)} sources for {len(stride)} strides")
        self.nc, self.columns, self.strides = nc, BOX_COLUMNS + nc, tuple(stride)
        self.anchor_sizes = np.array(anchors, np.float32).reshape(len(stride), -1, 2)
        self.anchor_count = self.anchor_sizes.shape[1]
        self.level_anchors = tuple(Tensor(level.reshape(1, -1, 2, 1, 1)) for level in self.anchor_sizes)
        self.m = nn.CellList([Conv2d(numerics, c1, self.anchor_count * self.columns, 1, bias=True) for c1 in channels])

    def construct(self, features: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        outputs: tuple[Tensor, ...] = ()
        for level in range(len(self.strides)):
            outputs = (*outputs, ops.cast(self.m[level](features[level]), ms.float32))
        return outputs

    def decode(self, outputs: tuple[Tensor, ...]) -> Tensor:
        """(batch, boxes, 5 + classes): centre and size in input pixels, objectness, class scores."""
        decoded: tuple[Tensor, ...] = ()
        for level in range(len(self.strides)):
            batch, _, height, width = outputs[level].shape
            values = ops.sigmoid(outputs[level]).reshape(batch, self.anchor_count, self.columns, height, width)
            columns = ops.broadcast_to(ops.arange(width, dtype=ms.float32).reshape(1, width), (height, width))
            rows = ops.broadcast_to(ops.arange(height, dtype=ms.float32).reshape(height, 1), (height, width))
            centres = (values[:, :, :2] * 2 - 0.5 + ops.stack((columns, rows))) * self.strides[level]
            sizes = ops.square(values[:, :, 2:4] * 2) * self.level_anchors[level]
            joined = ops.concat((centres, sizes, values[:, :, 4:]), 2).reshape(-1, self.columns, height * width)
            decoded = (*decoded, joined.transpose(0, 2, 1).reshape(batch, -1, self.columns))
        return ops.concat(decoded, 1)

    def bias_priors(self) -> dict[str, np.ndarray]:
        """Added to the random biases: about 8 objects in a 640-pixel image, each of any one class."""
        priors = {}
        for level, stride in enumerate(self.strides):
            prior = np.zeros((self.anchor_count, self.columns), np.float32)
            prior[:, 4] = math.log(8 / (640 / stride) ** 2)
            prior[:, BOX_COLUMNS:] = math.log(0.6 / (self.nc - 0.999999))
            priors[f"m.{level}.bias"] = prior.reshape(-1)
        return priors

    def constants(self) -> dict[str, np.ndarray]:
        """Tensors that upstream's checkpoints hold. Here they follow from the config, the anchors' one owner."""
        strides = np.array(self.strides, np.int32)
        return {
            "stride": strides,
            "anchors": self.anchor_sizes / strides.reshape(-1, 1, 1).astype(np.float32),
            "anchor_grid": self.anchor_sizes.reshape(len(strides), 1, -1, 1, 1, 2),
        }
