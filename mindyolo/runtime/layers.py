"""The operators whose form depends on the precision or the device, or that MindSpore has announced it will change."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mindyolo.runtime.collectives import all_reduce_op
from mindyolo.runtime.framework import Parameter, Tensor, ms, nn, ops


@dataclass(frozen=True)
class Numerics:
    """How a network computes. Every convolution and norm is made through it, so that no layer can miss a setting."""

    amp_level: str = "O0"
    freeze_bn: bool = False
    sync_ranks: int = 1
    """BatchNorm takes its statistics over this many ranks."""
    target: str = "CPU"

    def dtype(self, *half_at: str) -> Any:
        return ms.float16 if self.amp_level in half_at else ms.float32


def new_parameter(name: str, values: np.ndarray, trained: bool = True) -> Parameter:
    return Parameter(Tensor(values.astype(np.float32)), name=name, requires_grad=trained)


class FusionBarrier(nn.Cell):
    """The identity, which launches no kernel. A back end's patterns do not match across it, forward or backward."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.depend(x, x)

    def bprop(self, x: Tensor, output: Tensor, gradient: Tensor) -> tuple[Tensor]:
        return (ops.depend(gradient, gradient),)


class Conv2d(nn.Cell):
    """Its float32 weights start at zero; `Network.initial_tensors` gives them their first values."""

    def __init__(
        self,
        numerics: Numerics,
        c1: int,
        c2: int,
        k: int,
        s: int = 1,
        p: int = 0,
        g: int = 1,
        d: int = 1,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if min(c2, k, s, g, d) < 1 or p < 0:
            raise ValueError("channels, kernel, stride, groups and dilation must be at least 1, and padding at least 0")
        if c1 % g or c2 % g:
            raise ValueError(f"{g} groups do not divide {c1} and {c2} channels")
        self.weight = new_parameter("weight", np.zeros((c2, c1 // g, k, k)))
        self.bias = new_parameter("bias", np.zeros(c2)) if bias else None
        self.convolve = ops.Conv2D(c2, k, pad_mode="pad", pad=p, stride=s, dilation=d, group=g)
        self.add_bias = ops.BiasAdd()
        self.cast = ops.Cast()
        self.mixed = numerics.amp_level != "O0"
        self.output_type = numerics.dtype("O2", "O3")

    def construct(self, x: Tensor) -> Tensor:
        if self.mixed:
            y = self.convolve(self.cast(x, ms.float16), self.cast(self.weight, ms.float16))
            y = self.cast(y, self.output_type)
            return y if self.bias is None else self.add_bias(y, self.cast(self.bias, self.output_type))
        y = self.convolve(x, self.weight)
        return y if self.bias is None else self.add_bias(y, self.bias)


class BatchNorm(nn.Cell):
    """In training it leaves the batch's own statistics in `moving_mean` and `moving_variance`.

    `optim.statistics` averages them, with `momentum` as the weight of the old value. All four tensors are float32.
    """

    def __init__(self, numerics: Numerics, channels: int, momentum: float, eps: float) -> None:
        super().__init__()
        self.moving_mean = new_parameter("moving_mean", np.zeros(channels), trained=False)
        self.moving_variance = new_parameter("moving_variance", np.ones(channels), trained=False)
        self.gamma = new_parameter("gamma", np.ones(channels))
        self.beta = new_parameter("beta", np.zeros(channels))
        self.frozen, self.ranks, self.momentum, self.eps = numerics.freeze_bn, numerics.sync_ranks, momentum, eps
        self.by_all_reduce = self.ranks > 1 and numerics.target != "Ascend"
        # On GPU a frozen norm's kernel sums the gradients of gamma and beta in the type of its input.
        sums_in_input_type = self.by_all_reduce or (self.frozen and numerics.target == "GPU")
        self.widen = numerics.amp_level == "O2" or (numerics.amp_level == "O3" and sums_in_input_type)
        self.cast = ops.Cast()
        # The GPU back end fuses a norm with the SiLU after it, and then takes SiLU's derivative at SiLU's output.
        # A cast keeps the two apart as well.
        self.barrier = FusionBarrier() if numerics.target == "GPU" and not self.widen else None
        self.with_stored = ops.BatchNorm(is_training=False, epsilon=eps)
        self.with_batch = ops.BatchNorm(is_training=True, epsilon=eps, momentum=1.0)  # the weight of the new value
        if self.by_all_reduce:
            self.all_reduce = all_reduce_op()
        elif self.ranks > 1:
            self.with_batch = nn.SyncBatchNorm(channels, eps=eps, momentum=0.0).bn_train

    def _over_ranks(self, x: Tensor) -> Tensor:
        own_mean = x.mean((0, 2, 3), True)
        own_variance = ops.square(x - own_mean).mean((0, 2, 3), True)
        sums = self.all_reduce(ops.concat((own_mean, own_variance, ops.square(own_mean))))
        mean, within, mean_square = ops.split(sums / self.ranks, 1)
        variance = within + ops.relu(mean_square - ops.square(mean))
        count = self.ranks * x.shape[0] * x.shape[2] * x.shape[3]
        ops.assign(self.moving_mean, ops.stop_gradient(mean.reshape(-1)))
        ops.assign(self.moving_variance, ops.stop_gradient(variance.reshape(-1) * (count / max(count - 1, 1))))
        gain = self.gamma.reshape(1, -1, 1, 1) * ops.rsqrt(variance + self.eps)
        return (x - mean) * gain + self.beta.reshape(1, -1, 1, 1)

    def construct(self, x: Tensor) -> Tensor:
        if self.widen:
            x = self.cast(x, ms.float32)
        if self.frozen or not self.training:
            y = self.with_stored(x, self.gamma, self.beta, self.moving_mean, self.moving_variance)[0]
        elif self.by_all_reduce:
            y = self._over_ranks(x)
        else:
            y = self.with_batch(x, self.gamma, self.beta, self.moving_mean, self.moving_variance)[0]
        if self.widen:
            return self.cast(y, ms.float16)
        return y if self.barrier is None else self.barrier(y)


class MaxPool2d(nn.Cell):
    """With `same`, it takes no account of the padding."""

    def __init__(self, numerics: Numerics, size: int, stride: int, pad_mode: str) -> None:
        super().__init__()
        self.pool = ops.MaxPool(kernel_size=size, strides=stride, pad_mode=pad_mode)
        # Where a pool feeds two convolutions, the GPU back end sums their gradients in place. Its runtime then frees
        # that buffer twice, and stops with "Invalid new ref count".
        self.barrier = FusionBarrier() if numerics.target == "GPU" else None

    def construct(self, x: Tensor) -> Tensor:
        y = self.pool(x)
        return self.barrier(y) if self.training and self.barrier is not None else y


def average_pool(size: int) -> Any:
    return ops.AvgPool(kernel_size=size, strides=1, pad_mode="valid")


def nearest_resize(x: Tensor, height: int, width: int) -> Tensor:
    return ops.ResizeNearestNeighbor((height, width))(x)


def zero_pad(width: int) -> Any:
    return ops.Pad(((0, 0), (0, 0), (width, width), (width, width)))


def largest(values: Tensor, count: int, ranks: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The `count` largest along the last axis, falling, and their int32 places.

    An Ascend 910A may rank in float16. So the values are read from `values` itself, and `ranks`, which has the same
    order, stands in for values that float16 cannot hold.
    """
    places = ops.cast(ops.topk(values if ranks is None else ranks, count)[1], ms.int32)
    length = values.shape[-1]
    starts = ops.arange(0, values.size, length, dtype=ms.int32).reshape((*values.shape[:-1], 1))
    return take(values.reshape(-1), starts + places), places


def total(values: Tensor) -> Tensor:
    """The sum of all. Along the rows of a matrix first, which on CPU is several times quicker."""
    return values.reshape(-1, values.shape[-1]).sum(1).sum()


def cumulative_sum(values: Tensor) -> Tensor:
    """Along the last axis."""
    return ops.cumsum(values, values.ndim - 1)


def take(values: Tensor, indices: Tensor) -> Tensor:
    """`values[indices]` along the first axis."""
    return ops.gather(values, indices, 0)
