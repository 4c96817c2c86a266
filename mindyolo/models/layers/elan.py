"""YOLOv9's stages."""

from mindyolo.models.layers.convolutions import ConvNormAct, RepConv
from mindyolo.models.layers.primitives import LayerOptions
from mindyolo.runtime.ms import Tensor, nn, ops


class _RepBottleneck(nn.Cell):
    def __init__(self, options: LayerOptions, c: int) -> None:
        super().__init__()
        self.cv1 = RepConv(options, c, c, bn=False)
        self.cv2 = ConvNormAct(options, c, c, 3)
        self.add = ops.Add()

    def construct(self, x: Tensor) -> Tensor:
        return self.add(x, self.cv2(self.cv1(x)))


class _RepStage(nn.Cell):
    """Shaped like C3, but its checkpoints name the parts otherwise."""

    def __init__(self, options: LayerOptions, c1: int, c2: int, n: int) -> None:
        super().__init__()
        c = c2 // 2
        self.cv1 = ConvNormAct(options, c1, c)
        self.cv2 = ConvNormAct(options, c1, c)
        self.cv3 = ConvNormAct(options, 2 * c, c2)
        self.m = nn.SequentialCell([_RepBottleneck(options, c) for _ in range(n)])
        self.concat = ops.Concat(1)

    def construct(self, x: Tensor) -> Tensor:
        return self.cv3(self.concat((self.m(self.cv1(x)), self.cv2(x))))


class _Elan(nn.Cell):
    """Two blocks in a row on half of a projection of `c3` channels; both outputs, of `c4`, are joined with it."""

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
        once = self.cv2(used)
        return self.cv4(self.concat((kept, used, once, self.cv3(once))))


class ELAN1(_Elan):
    def __init__(self, options: LayerOptions, c1: int, c2: int, c3: int, c4: int) -> None:
        super().__init__(options, c1, c2, c3, c4, *(ConvNormAct(options, c, c4, 3) for c in (c3 // 2, c4)))


class RepNCSPELAN4(_Elan):
    def __init__(self, options: LayerOptions, c1: int, c2: int, c3: int, c4: int, c5: int = 1) -> None:
        blocks = (
            nn.SequentialCell([_RepStage(options, c, c4, c5), ConvNormAct(options, c4, c4, 3)]) for c in (c3 // 2, c4)
        )
        super().__init__(options, c1, c2, c3, c4, *blocks)
