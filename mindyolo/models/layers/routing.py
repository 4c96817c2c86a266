"""Layers that carry features between rows and levels."""

import itertools

from pydantic import NonNegativeInt, PositiveInt

from mindyolo.models.layers.primitives import Conv2d, LayerOptions
from mindyolo.runtime.ms import Tensor, nn, ops


class Enlarge(nn.Cell):
    """Nearest-neighbour enlargement: a product with a matrix of ones and zeros spreads each row over several.

    With its gradient, that is several times quicker on CPU than the resize operator or a broadcast.
    """

    def construct(self, x: Tensor, factor: int) -> Tensor:
        batch, channels, height, width = x.shape
        spread = ops.broadcast_to(ops.eye(width).reshape(width, 1, width, 1), (width, factor, width, factor))
        rows = ops.matmul(x.reshape(-1, width), ops.cast(spread.reshape(width, -1), x.dtype))
        return rows.reshape(batch, channels, height * factor, width * factor)


class Upsample(nn.Cell):
    def __init__(self, sizes: None = None, scales: int = 2, mode: str = "nearest") -> None:
        super().__init__()
        if mode != "nearest" or scales < 1:
            raise ValueError("only [None, a whole factor, nearest] is built")
        self.factor = scales
        self.enlarge = Enlarge()
        self.reduction = 1 / scales

    def construct(self, x: Tensor) -> Tensor:
        return self.enlarge(x, self.factor)


class Concat(nn.Cell):
    def __init__(self, dimension: int = 1) -> None:
        super().__init__()
        if dimension != 1:
            raise ValueError("only the channel axis, 1, can be joined")
        self.concat = ops.Concat(1)

    def construct(self, inputs: tuple[Tensor, ...]) -> Tensor:
        return self.concat(inputs)


class Shortcut(nn.Cell):
    def construct(self, inputs: tuple[Tensor, ...]) -> Tensor:
        return inputs[0] + inputs[1]


class CBLinear(nn.Cell):
    """One projection, cut into parts of the given widths, for CBFuse rows to take."""

    def __init__(self, options: LayerOptions, c1: int, c2s: list[PositiveInt], k: int = 1) -> None:
        super().__init__()
        self.conv = Conv2d(options, c1, sum(c2s), k, p=k // 2, bias=True)
        self.widths = tuple(c2s)
        self.bounds = tuple(itertools.pairwise([0, *itertools.accumulate(c2s)]))

    def construct(self, x: Tensor) -> tuple[Tensor, ...]:
        whole = self.conv(x)
        parts: tuple[Tensor, ...] = ()
        for start, end in self.bounds:
            parts = (*parts, whole[:, start:end])
        return parts


class CBFuse(nn.Cell):
    """Adds to its last source one part of each of the others, which are CBLinear rows, enlarged to fit."""

    def __init__(self, idx: list[NonNegativeInt]) -> None:
        super().__init__()
        self.picks = tuple(idx)
        self.enlarge = Enlarge()

    def construct(self, inputs: tuple[Tensor, ...]) -> Tensor:
        total = inputs[-1]
        for source in range(len(self.picks)):
            part = inputs[source][self.picks[source]]
            factor = total.shape[2] // part.shape[2]
            total = total + (self.enlarge(part, factor) if factor > 1 else part)
        return total
