"""A convolution with its norm and activation, and the variants of that."""

from mindyolo.config.rows import Activation
from mindyolo.models.layers.primitives import BatchNorm, Conv2d, LayerOptions
from mindyolo.runtime.ms import Tensor, nn, ops

Act = bool | Activation | None
MOMENTUM = 0.97
EPS = 1e-3


def _activation(act: Act) -> nn.Cell:
    if isinstance(act, Activation):
        return getattr(nn, act.name)(*act.arguments)
    return nn.SiLU() if act else nn.Identity()


class ConvNormAct(nn.Cell):
    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        k: int = 1,
        s: int = 1,
        p: int | None = None,
        g: int = 1,
        d: int = 1,
        act: Act = True,
        momentum: float = MOMENTUM,
        eps: float = EPS,
    ) -> None:
        super().__init__()
        self.conv = Conv2d(options, c1, c2, k, s, d * (k - 1) // 2 if p is None else p, g, d)
        self.bn = BatchNorm(options, c2, momentum, eps)
        self.act = _activation(act)
        self.reduction = s

    def construct(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))


def depthwise(options: LayerOptions, channels: int, k: int = 3, s: int = 1, act: Act = True) -> ConvNormAct:
    return ConvNormAct(options, channels, channels, k, s, g=channels, act=act)


class DWConvNormAct(nn.Cell):
    """A depthwise convolution, then a pointwise one."""

    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        k: int = 1,
        s: int = 1,
        p: int | None = None,
        d: int = 1,
        act: Act = True,
        momentum: float = MOMENTUM,
        eps: float = EPS,
    ) -> None:
        super().__init__()
        self.dconv = ConvNormAct(options, c1, c1, k, s, p, c1, d, act, momentum, eps)
        self.pconv = ConvNormAct(options, c1, c2, act=act, momentum=momentum, eps=eps)
        self.reduction = s

    def construct(self, x: Tensor) -> Tensor:
        return self.pconv(self.dconv(x))


class SCDown(nn.Cell):
    """Changes the width with a pointwise convolution, and only then the resolution with a depthwise one."""

    def __init__(self, options: LayerOptions, c1: int, c2: int, k: int, s: int) -> None:
        super().__init__()
        self.cv1 = ConvNormAct(options, c1, c2)
        self.cv2 = depthwise(options, c2, k, s, act=False)
        self.reduction = s

    def construct(self, x: Tensor) -> Tensor:
        return self.cv2(self.cv1(x))


class RepConv(nn.Cell):
    """The sum of a 3x3 and a 1x1 convolution and, with `bn` where the shapes allow, the normalised input."""

    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        k: int = 3,
        s: int = 1,
        p: int | None = None,
        g: int = 1,
        act: Act = True,
        momentum: float = MOMENTUM,
        eps: float = EPS,
        bn: bool = True,
    ) -> None:
        super().__init__()
        if k != 3 or p not in (None, 1):
            raise ValueError("its kernel must be 3, with a padding of 1")
        self.rbr_identity = BatchNorm(options, c1, momentum, eps) if bn and c1 == c2 and s == 1 else None
        self.rbr_dense, self.rbr_1x1 = (
            nn.SequentialCell([Conv2d(options, c1, c2, size, s, size // 2, g), BatchNorm(options, c2, momentum, eps)])
            for size in (3, 1)
        )
        self.act = _activation(act)
        self.add = ops.Add()
        self.reduction = s

    def construct(self, x: Tensor) -> Tensor:
        y = self.add(self.rbr_dense(x), self.rbr_1x1(x))
        return self.act(y if self.rbr_identity is None else self.add(y, self.rbr_identity(x)))


class Focus(nn.Cell):
    """Moves each 2x2 patch into the channels, column by column, and convolves that."""

    def __init__(
        self,
        options: LayerOptions,
        c1: int,
        c2: int,
        k: int = 1,
        s: int = 1,
        act: Act = True,
        momentum: float = MOMENTUM,
        eps: float = EPS,
    ) -> None:
        super().__init__()
        self.conv = ConvNormAct(options, 4 * c1, c2, k, s, act=act, momentum=momentum, eps=eps)
        self.reduction = 2 * s

    def construct(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        patches = x.reshape(batch, channels * height // 2, 2, width // 2, 2).transpose(0, 4, 2, 1, 3)
        return self.conv(patches.reshape(batch, 4 * channels, height // 2, width // 2))
