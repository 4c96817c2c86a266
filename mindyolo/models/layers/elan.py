"""YOLOv9's stages: efficient layer aggregation networks (ELAN)."""

from mindyolo.models.layers.base import ScaledLayer
from mindyolo.models.layers.block import Block
from mindyolo.models.layers.convolutions import ConvNormAct, RepConv
from mindyolo.models.layers.primitives import LayerOptions
from mindyolo.runtime.ms import Tensor, nn, ops


class _RepBottleneck(Block):
    def __init__(self, options: LayerOptions, c: int) -> None:
        super().__init__()
        self.cv1 = RepConv(options, c, c, bn=False)
        self.cv2 = ConvNormAct(options, c, c, 3)
        self.add = ops.Add()

    def construct(self, x: Tensor) -> Tensor:
        return self.add(x, self.cv2(self.cv1(x)))


class _RepStage(Block):
    """Like C3, but its parts have other names in checkpoints."""

    def __init__(self, options: LayerOptions, c1: int, c2: int, n: int) -> None:
        super().__init__()
        c = c2 // 2
        self.cv1 = ConvNormAct(options, c1, c)
        self.cv2 = ConvNormAct(options, c1, c)
        self.cv3 = ConvNormAct(options, 2 * c, c2)
        self.m = nn.SequentialCell([_RepBottleneck(options, c) for _ in range(n)])
        self.concat = ops.Concat(1)

    def construct(self, x: Tensor) -> Tensor:
        main = self.m(self.cv1(x))
        bypass = self.cv2(x)
        return self.cv3(self.concat((main, bypass)))


class _Elan(ScaledLayer):
    """A convolution to `c3` channels, then two blocks of `c4` channels on half of those. All are concatenated."""

    def __init__(
        self, options: LayerOptions, c1: int, c2: int, c3: int, c4: int, first: nn.Cell, second: nn.Cell
    ) -> None:
        super().__init__()
        if c3 % 2:
            raise ValueError(f"it splits c3 in halves, but c3 is {c3}")
        self.cv1 = ConvNormAct(options, c1, c3)
        self.cv2 = first
        self.cv3 = second
        self.cv4 = ConvNormAct(options, c3 + 2 * c4, c2)
        self.halve = ops.Split(1, 2)
        self.concat = ops.Concat(1)

    def construct(self, x: Tensor) -> Tensor:
        kept, used = self.halve(self.cv1(x))
        first = self.cv2(used)
        second = self.cv3(first)
        return self.cv4(self.concat((kept, used, first, second)))


class ELAN1(_Elan):
    """Each block is one convolution."""

    def __init__(self, options: LayerOptions, c1: int, c2: int, c3: int, c4: int) -> None:
        first = ConvNormAct(options, c3 // 2, c4, 3)
        second = ConvNormAct(options, c4, c4, 3)
        super().__init__(options, c1, c2, c3, c4, first, second)


class RepNCSPELAN4(_Elan):
    """Each block is a stage of `c5` re-parameterised bottlenecks, and a convolution."""

    def __init__(self, options: LayerOptions, c1: int, c2: int, c3: int, c4: int, c5: int = 1) -> None:
        def block(channels: int) -> nn.Cell:
            return nn.SequentialCell([_RepStage(options, channels, c4, c5), ConvNormAct(options, c4, c4, 3)])

        first = block(c3 // 2)
        second = block(c4)
        super().__init__(options, c1, c2, c3, c4, first, second)
