"""On CPU, the GPU's float16 forms of a convolution and of a frozen norm give the plain forms' values and gradients."""

import numpy as np

from mindyolo.runtime.framework import Tensor, ms, ops
from mindyolo.runtime.layers import BatchNorm, Conv2d, Numerics


def values_and_gradients(layer):
    """The output, and the gradients of the input and of each trained parameter."""
    rng = np.random.default_rng(0)
    for parameter in layer.get_parameters():
        parameter.set_data(Tensor(rng.uniform(0.5, 1.5, parameter.shape), ms.float32))
    x = Tensor(rng.normal(size=(2, 4, 6, 10)), ms.float16)
    layer.set_train(True)

    def loss(x):
        return ops.sin(ops.cast(layer(x), ms.float32)).sum()

    of_input, of_parameters = ms.grad(loss, 0, layer.trainable_params())(x)
    return [tensor.asnumpy() for tensor in (layer(x), of_input, *of_parameters)]


def test_the_cast_that_keeps_nchw_changes_no_value():
    on_gpu, plain = (Conv2d(Numerics("O2", target=target), 4, 8, 3, d=2, bias=True) for target in ("GPU", "CPU"))
    np.testing.assert_equal(values_and_gradients(on_gpu), values_and_gradients(plain))


def test_at_o3_a_frozen_norm_computes_in_float32_as_at_o2():
    on_gpu = BatchNorm(Numerics("O3", freeze_bn=True, target="GPU"), 4, 0.97, 1e-3)
    plain = BatchNorm(Numerics("O2", freeze_bn=True), 4, 0.97, 1e-3)
    np.testing.assert_equal(values_and_gradients(on_gpu), values_and_gradients(plain))
