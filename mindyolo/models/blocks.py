"""The layers that rows name. Attribute names are part of the checkpoint format; argument names, of the config's."""

from mindyolo.config.rows import Activation
from mindyolo.runtime.framework import Tensor, nn, ops
from mindyolo.runtime.layers import BatchNorm, Conv2d, Numerics, same_max_pool

Act = bool | Activation | None
_MOMENTUM, _EPS = 0.97, 1e-3


def _activation(act: Act) -> nn.Cell:
    if isinstance(act, Activation):
        return getattr(nn, act.name)(*act.arguments)
    return nn.SiLU() if act else nn.Identity()


class ConvNormAct(nn.Cell):
    def __init__(
        self,
        numerics: Numerics,
        c1: int,
        c2: int,
        k: int = 1,
        s: int = 1,
        p: int | None = None,
        g: int = 1,
        d: int = 1,
        act: Act = True,
        momentum: float = _MOMENTUM,
        eps: float = _EPS,
    ) -> None:
        super().__init__()
        self.conv = Conv2d(numerics, c1, c2, k, s, d * (k - 1) // 2 if p is None else p, g, d)
        self.bn = BatchNorm(numerics, c2, momentum, eps)
        self.act = _activation(act)
        self.reduction = s

    def construct(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))


class Bottleneck(nn.Cell):
    def __init__(
        self,
        numerics: Numerics,
        c1: int,
        c2: int,
        shortcut: bool = True,
        k: tuple[int, int] = (1, 3),
        g: tuple[int, int] = (1, 1),
        e: float = 0.5,
        act: Act = True,
        momentum: float = _MOMENTUM,
        eps: float = _EPS,
    ) -> None:
        super().__init__()
        hidden = int(c2 * e)
        self.conv1 = ConvNormAct(numerics, c1, hidden, k[0], g=g[0], act=act, momentum=momentum, eps=eps)
        self.conv2 = ConvNormAct(numerics, hidden, c2, k[1], g=g[1], act=act, momentum=momentum, eps=eps)
        self.residual = shortcut and c1 == c2
        self.add = ops.Add()

    def construct(self, x: Tensor) -> Tensor:
        y = self.conv2(self.conv1(x))
        return self.add(x, y) if self.residual else y


class C3(nn.Cell):
    """`n` bottlenecks on one half of the channels, beside a plain path for the other."""

    def __init__(
        self,
        numerics: Numerics,
        c1: int,
        c2: int,
        n: int,
        shortcut: bool = True,
        g: int = 1,
        e: float = 0.5,
        momentum: float = _MOMENTUM,
        eps: float = _EPS,
    ) -> None:
        super().__init__()
        hidden = int(c2 * e)
        self.conv1 = ConvNormAct(numerics, c1, hidden, momentum=momentum, eps=eps)
        self.conv2 = ConvNormAct(numerics, c1, hidden, momentum=momentum, eps=eps)
        self.conv3 = ConvNormAct(numerics, 2 * hidden, c2, momentum=momentum, eps=eps)
        self.m = nn.SequentialCell(
            [
                Bottleneck(numerics, hidden, hidden, shortcut, g=(1, g), e=1, momentum=momentum, eps=eps)
                for _ in range(n)
            ]
        )
        self.concat = ops.Concat(1)

    def construct(self, x: Tensor) -> Tensor:
        return self.conv3(self.concat((self.m(self.conv1(x)), self.conv2(x))))


class SPPF(nn.Cell):
    def __init__(
        self,
        numerics: Numerics,
        c1: int,
        c2: int,
        k: int = 5,
        act: Act = True,
        momentum: float = _MOMENTUM,
        eps: float = _EPS,
    ) -> None:
        super().__init__()
        self.conv1 = ConvNormAct(numerics, c1, c1 // 2, act=act, momentum=momentum, eps=eps)
        self.conv2 = ConvNormAct(numerics, c1 // 2 * 4, c2, act=act, momentum=momentum, eps=eps)
        self.pool = same_max_pool(k)
        self.concat = ops.Concat(1)

    def construct(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        once = self.pool(x)
        twice = self.pool(once)
        return self.conv2(self.concat((x, once, twice, self.pool(twice))))


class Upsample(nn.Cell):
    """Nearest-neighbour enlargement by a broadcast, which is five times quicker on CPU than the resize operator."""

    def __init__(self, sizes: None = None, scales: int = 2, mode: str = "nearest") -> None:
        super().__init__()
        if mode != "nearest" or scales < 1:
            raise ValueError("only [None, a whole factor, nearest] is built")
        self.factor = scales
        self.reduction = 1 / scales

    def construct(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        spread = ops.broadcast_to(
            x.reshape(-1, 1, width, 1), (batch * channels * height, self.factor, width, self.factor)
        )
        return spread.reshape(batch, channels, height * self.factor, width * self.factor)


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
