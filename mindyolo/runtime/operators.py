"""The operators whose form depends on the precision or the device, or that MindSpore has announced it will change."""

from typing import Any

import numpy as np

from mindyolo.runtime.ms import Parameter, Tensor, ms, nn, ops


def new_parameter(name: str, values: np.ndarray, trained: bool = True) -> Parameter:
    return Parameter(Tensor(values.astype(np.float32)), name=name, requires_grad=trained)


class FusionBarrier(nn.Cell):
    """The identity, which launches no kernel. A back end's patterns do not match across it, forward or backward."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.depend(x, x)

    def bprop(self, x: Tensor, output: Tensor, gradient: Tensor) -> tuple[Tensor]:
        return (ops.depend(gradient, gradient),)


def average_pool(size: int) -> Any:
    return ops.AvgPool(kernel_size=size, strides=1, pad_mode="valid")


def nearest_resize(x: Tensor, height: int, width: int) -> Tensor:
    return ops.ResizeNearestNeighbor((height, width))(x)


def zero_pad(width: int) -> Any:
    return ops.Pad(((0, 0), (0, 0), (width, width), (width, width)))


def topk(values: Tensor, count: int, sort_keys: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The `count` largest along the last axis, in descending order, and their int32 indices.

    An Ascend 910A may sort in float16. So the results are gathered from `values` itself. For values that float16
    cannot hold, pass `sort_keys`: other numbers in the same order.
    """
    keys = values if sort_keys is None else sort_keys
    indices = ops.cast(ops.topk(keys, count)[1], ms.int32)
    length = values.shape[-1]
    row_starts = ops.arange(0, values.size, length, dtype=ms.int32).reshape((*values.shape[:-1], 1))
    return gather(values.reshape(-1), row_starts + indices), indices


def total(values: Tensor) -> Tensor:
    """The sum of all elements. It sums the rows of a matrix first, which on CPU is several times quicker."""
    return values.reshape(-1, values.shape[-1]).sum(1).sum()


def cumulative_sum(values: Tensor) -> Tensor:
    """Along the last axis."""
    return ops.cumsum(values, values.ndim - 1)


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """`values[indices]` along the first axis."""
    return ops.gather(values, indices, 0)
