"""Residual blocks, and the stages that run a chain of them on part of the channels."""

from collections.abc import Callable, Sequence

from mindyolo.models.layers.convolutions import EPS, MOMENTUM, Act, ConvNormAct, DWConvNormAct, depthwise
from mindyolo.models.layers.primitives import LayerOptions
from mindyolo.runtime.ms import Tensor, nn, ops

Pair = tuple[int, int]


class _TwoLayers(nn.Cell):
    def __init__(self, first: nn.Cell, second: nn.Cell, residual: bool) -> None:
        super().__init__()
        self.conv1 = first
        self.conv2 = second
        self.residual = residual
        self.add = ops.Add()

    def construct(self, x: Tensor) -> Tensor:
        y = self.conv2(self.conv1(x))
        return self.add(x, y) if self.residual else y


class Bottleneck(_TwoLayers):
    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        shortcut: bool = True,
        k: Pair = (1, 3),
        g: Pair = (1, 1),
        e: float = 0.5,
        act: Act = True,
        momentum: float = MOMENTUM,
        eps: float = EPS,
    ) -> None:
        hidden = int(c2 * e)
        super().__init__(
            ConvNormAct(options, c1, hidden, k[0], g=g[0], act=act, momentum=momentum, eps=eps),
            ConvNormAct(options, hidden, c2, k[1], g=g[1], act=act, momentum=momentum, eps=eps),
            shortcut and c1 == c2,
        )


class Residualblock(Bottleneck):
    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        k: Pair = (1, 3),
        g: Pair = (1, 1),
        act: Act = True,
        momentum: float = MOMENTUM,
        eps: float = EPS,
    ) -> None:
        if c1 != c2:
            raise ValueError(f"it adds its input to its output, but they have {c1} and {c2} channels")
        super().__init__(options, c1, c2, True, k, g, 1, act, momentum, eps)


class DWBottleneck(_TwoLayers):
    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        shortcut: bool = True,
        k: Pair = (1, 3),
        e: float = 0.5,
        act: Act = True,
        momentum: float = MOMENTUM,
        eps: float = EPS,
    ) -> None:
        hidden = int(c2 * e)
        super().__init__(
            ConvNormAct(options, c1, hidden, k[0], act=act, momentum=momentum, eps=eps),
            DWConvNormAct(options, hidden, c2, k[1], act=act, momentum=momentum, eps=eps),
            shortcut and c1 == c2,
        )


class _CrossStage(nn.Cell):
    """A chain of blocks on one projection of the input, joined with another projection."""

    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        hidden: int,
        blocks: Sequence[nn.Cell],
        momentum: float = MOMENTUM,
        eps: float = EPS,
    ) -> None:
        super().__init__()
        self.conv1 = ConvNormAct(options, c1, hidden, momentum=momentum, eps=eps)
        self.conv2 = ConvNormAct(options, c1, hidden, momentum=momentum, eps=eps)
        self.conv3 = ConvNormAct(options, 2 * hidden, c2, momentum=momentum, eps=eps)
        self.m = nn.SequentialCell(list(blocks))
        self.concat = ops.Concat(1)

    def construct(self, x: Tensor) -> Tensor:
        return self.conv3(self.concat((self.m(self.conv1(x)), self.conv2(x))))


class C3(_CrossStage):
    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        n: int,
        shortcut: bool = True,
        g: int = 1,
        e: float = 0.5,
        momentum: float = MOMENTUM,
        eps: float = EPS,
    ) -> None:
        c = int(c2 * e)
        blocks = [Bottleneck(options, c, c, shortcut, (1, 3), (1, g), 1, True, momentum, eps) for _ in range(n)]
        super().__init__(options, c1, c2, c, blocks, momentum, eps)


class DWC3(_CrossStage):
    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        n: int,
        shortcut: bool = True,
        e: float = 0.5,
        momentum: float = MOMENTUM,
        eps: float = EPS,
    ) -> None:
        c = int(c2 * e)
        blocks = [DWBottleneck(options, c, c, shortcut, (1, 3), 1, True, momentum, eps) for _ in range(n)]
        super().__init__(options, c1, c2, c, blocks, momentum, eps)


class C2(nn.Cell):
    """A chain of blocks on the first half of one projection, joined with the second half."""

    def __init__(
        self, options: LayerOptions, c1: int, c2: int, n: int, shortcut: bool = True, g: int = 1, e: float = 0.5
    ) -> None:
        super().__init__()
        c = int(c2 * e)
        self.cv1 = ConvNormAct(options, c1, 2 * c)
        self.cv2 = ConvNormAct(options, 2 * c, c2)
        self.m = nn.SequentialCell([Bottleneck(options, c, c, shortcut, (3, 3), (1, g), 1) for _ in range(n)])
        self.halve = ops.Split(1, 2)
        self.concat = ops.Concat(1)

    def construct(self, x: Tensor) -> Tensor:
        first, second = self.halve(self.cv1(x))
        return self.cv2(self.concat((self.m(first), second)))


class _Aggregating(nn.Cell):
    """A chain of blocks on the second half of one projection. Every block's output is joined with the projection."""

    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        n: int,
        hidden: int,
        block: Callable[[], nn.Cell],
        momentum: float = MOMENTUM,
        eps: float = EPS,
    ) -> None:
        super().__init__()
        self.cv1 = ConvNormAct(options, c1, 2 * hidden, momentum=momentum, eps=eps)
        self.cv2 = ConvNormAct(options, (2 + n) * hidden, c2, momentum=momentum, eps=eps)
        self.m = nn.CellList([block() for _ in range(n)])
        self.halve = ops.Split(1, 2)
        self.concat = ops.Concat(1)

    def construct(self, x: Tensor) -> Tensor:
        parts = self.halve(self.cv1(x))
        for block in self.m:
            parts = (*parts, block(parts[-1]))
        return self.cv2(self.concat(parts))


class C2f(_Aggregating):
    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        n: int,
        shortcut: bool = False,
        g: int = 1,
        e: float = 0.5,
        momentum: float = MOMENTUM,
        eps: float = EPS,
    ) -> None:
        c = int(c2 * e)

        def block() -> nn.Cell:
            return Bottleneck(options, c, c, shortcut, (3, 3), (1, g), 1, True, momentum, eps)

        super().__init__(options, c1, c2, n, c, block, momentum, eps)


class C3k2(_Aggregating):
    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        n: int,
        c3k: bool = False,
        e: float = 0.5,
        g: int = 1,
        shortcut: bool = True,
    ) -> None:
        c = int(c2 * e)

        def block() -> nn.Cell:
            if not c3k:
                return Bottleneck(options, c, c, shortcut, (3, 3), (1, g))
            inner = [Bottleneck(options, c // 2, c // 2, shortcut, (3, 3), (1, g), 1) for _ in range(2)]
            return _CrossStage(options, c, c, c // 2, inner)

        super().__init__(options, c1, c2, n, c, block)


class LargeKernel(nn.Cell):
    def __init__(self, options: LayerOptions, channels: int) -> None:
        super().__init__()
        self.conv = depthwise(options, channels, 7, act=False)
        self.conv1 = depthwise(options, channels, act=False)
        self.add = ops.Add()
        self.act = nn.SiLU()

    def construct(self, x: Tensor) -> Tensor:
        return self.act(self.add(self.conv(x), self.conv1(x)))


class _CompactInverted(nn.Cell):
    """Depthwise convolutions mix the pixels, and pointwise ones the channels, at twice the width."""

    def __init__(self, options: LayerOptions, c: int, shortcut: bool, large: bool) -> None:
        super().__init__()
        middle = LargeKernel(options, 2 * c) if large else depthwise(options, 2 * c)
        wider = ConvNormAct(options, c, 2 * c)
        narrower = ConvNormAct(options, 2 * c, c)
        self.cv1 = nn.SequentialCell([depthwise(options, c), wider, middle, narrower, depthwise(options, c)])
        self.residual = shortcut
        self.add = ops.Add()

    def construct(self, x: Tensor) -> Tensor:
        return self.add(x, self.cv1(x)) if self.residual else self.cv1(x)


class C2fCIB(_Aggregating):
    def __init__(
        self, options: LayerOptions, c1: int, c2: int, n: int, shortcut: bool = False, lk: bool = False
    ) -> None:
        super().__init__(options, c1, c2, n, c2 // 2, lambda: _CompactInverted(options, c2 // 2, shortcut, lk))
