"""A script that compiles the function which its argument names. Each breaks rules of the audit."""

import sys

import numpy as np

from mindyolo.runtime.ms import Tensor, ms, ops

target, name = sys.argv[1:]
ms.set_device(target)
on_cpu = ops.Sin().set_device("CPU")
convolve = ops.Conv2D(4, 1)
pool = ops.MaxPool(2, 2)
frozen_norm = ops.BatchNorm(is_training=False)


def _pool_into_two_convolutions(x, first, second):
    y = pool(x)
    return (convolve(y, first) * convolve(y, second)).sum()


def _frozen_norm(x, statistic):
    return frozen_norm(x, statistic, statistic, statistic, statistic)[0]


def many_faults(x):
    row = x[0, 0, 0]
    places = ops.topk(ops.cast(row, ms.float16), 2)[1].reshape(2, 1)
    weight = x[:, :, :1, :1]
    return (
        ops.gather_nd(row, places),
        ops.cast(x, ms.float64),
        on_cpu(x),
        ms.grad(_pool_into_two_convolutions)(x, weight, weight * 2),
        ms.grad(_frozen_norm)(ops.cast(x, ms.float16), row),
    )


def shape_from_data(x):
    return ops.masked_select(x, x > 0)


def no_kernel(x):
    return ops.nan_to_num(x)


def decode_by_product(x):
    return ops.matmul(x[0, 0, :1], x[0])


ms.jit(globals()[name], backend="ms_backend")(Tensor(np.ones((4, 4, 4, 4), np.float32)))
