"""What every head has, and the grid that its outputs lie on."""

from collections.abc import MutableMapping, Sequence
from typing import ClassVar

import numpy as np

from mindyolo.runtime.ms import Tensor, ms, nn, ops

BOX_COLUMNS = 5  # x, y, width, height, objectness
FLOAT32_EXPONENT = 80.0  # a size that is predicted as a logarithm stays finite up to this


class Head(nn.Cell):
    """Takes a feature map for each source, and gives a tuple of float32 (batch, channels, height, width) maps.

    The tuple is flat, as a registered loss gets it. Our own code reads it through `by_name`.
    """

    map_names: ClassVar[tuple[str, ...]]
    """What the tuple holds: for each name, a map of each level."""
    has_objectness: ClassVar[bool] = True
    sources_per_level: ClassVar[int] = 1
    class_outputs: ClassVar[str]
    """A pattern for the names of the tensors that have a row for each class."""
    leading_rows: ClassVar[int] = 0
    """In those tensors, the rows before the classes, for each anchor."""
    class_branch: ClassVar[str | None] = None
    """A pattern for the tensors whose width may follow the number of classes."""

    def __init__(self, channels: Sequence[int], nc: int, stride: Sequence[int]) -> None:
        super().__init__()
        if len(channels) != len(stride) * self.sources_per_level:
            raise ValueError(f"it has {len(channels)} sources for {len(stride)} strides")
        self.nc = nc
        self.strides = tuple(stride)
        self.levels = len(stride)
        self.anchor_sizes = np.zeros((self.levels, 0, 2), np.float32)

    def by_name(self, outputs: tuple[Tensor, ...]) -> dict[str, tuple[Tensor, ...]]:
        """A head whose last name has fewer maps than levels, such as one map of prototypes, needs no other code."""
        named = {}
        for index in range(len(self.map_names)):
            named[self.map_names[index]] = outputs[index * self.levels : (index + 1) * self.levels]
        return named

    def predict(self, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """What inference and an exported file give: a tensor for each name in the task's `outputs`."""
        return (self.decode(outputs),)

    def decode(self, outputs: tuple[Tensor, ...]) -> Tensor:
        """(batch, boxes, columns): centre and size in input pixels, objectness if it has one, class scores.

        Write `ops.mul(x, 2)` here: `x * 2` and `x / 2` compile to operators that the converters of exports lack.
        """
        raise NotImplementedError

    def initialise(self, tensors: MutableMapping[str, np.ndarray]) -> None:
        """Change the random first values, in place, so that the first predictions are as rare as objects are."""
        raise NotImplementedError

    def constants(self) -> dict[str, np.ndarray]:
        """Tensors that upstream's checkpoints hold. Here they follow from the config, their one owner."""
        return {}


def cell_corners(height: int, width: int) -> Tensor:
    """(2, height, width): each cell's column and row."""
    columns = ops.broadcast_to(ops.arange(width, dtype=ms.float32).reshape(1, width), (height, width))
    rows = ops.broadcast_to(ops.arange(height, dtype=ms.float32).reshape(height, 1), (height, width))
    return ops.stack((columns, rows))


def cells_of(maps: tuple[Tensor, ...], strides: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """For the cells of all levels in a row: their (2, cells) centres in pixels, and their (cells,) strides."""
    centres: tuple[Tensor, ...] = ()
    steps: tuple[Tensor, ...] = ()
    for level in range(len(strides)):
        height, width = maps[level].shape[2:]
        centres = (*centres, ops.mul(cell_corners(height, width).reshape(2, -1) + 0.5, strides[level]))
        steps = (*steps, ops.mul(ops.ones((height * width,), ms.float32), strides[level]))
    return ops.concat(centres, 1), ops.concat(steps)


def in_a_row(maps: tuple[Tensor, ...]) -> Tensor:
    """(batch, channels, cells), with the cells of all levels in a row."""
    flat: tuple[Tensor, ...] = ()
    for each in maps:
        flat = (*flat, each.reshape(each.shape[0], each.shape[1], -1))
    return ops.concat(flat, 2)


def each_level(branches: nn.CellList, features: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    outputs: tuple[Tensor, ...] = ()
    for level in range(len(features)):
        outputs = (*outputs, ops.cast(branches[level](features[level]), ms.float32))
    return outputs
