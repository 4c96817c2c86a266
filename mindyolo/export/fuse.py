"""Rewrites a loaded network for inference, so that each linear stretch is one convolution."""

from collections.abc import Sequence

import numpy as np

from mindyolo.models import Network
from mindyolo.models.heads.anchored import YOLOv7Head
from mindyolo.models.heads.distribution import Expectation
from mindyolo.models.layers.convolutions import ConvNormAct, RepConv
from mindyolo.models.layers.primitives import BatchNorm, Conv2d, LayerOptions
from mindyolo.models.layers.routing import Enlarge
from mindyolo.models.layers.stages import LargeKernel
from mindyolo.runtime.ms import Parameter, Tensor, nn, ops
from mindyolo.runtime.operators import nearest_resize, new_parameter

Linear = tuple[np.ndarray, np.ndarray]  # a convolution's weight and bias, in float64


def _values(parameter: Parameter) -> np.ndarray:
    return np.array(parameter.asnumpy(), np.float64)


def _normalised(weight: np.ndarray, norm: BatchNorm) -> Linear:
    gain = _values(norm.gamma) / np.sqrt(_values(norm.moving_variance) + norm.eps)
    return weight * gain.reshape(-1, 1, 1, 1), _values(norm.beta) - _values(norm.moving_mean) * gain


def _summed(branches: Sequence[Linear]) -> Linear:
    """Branches on one input, with centred kernels; the first has the largest."""
    rims = [(branches[0][0].shape[-1] - weight.shape[-1]) // 2 for weight, _ in branches]
    weights = [np.pad(w, [(0, 0), (0, 0), (rim, rim), (rim, rim)]) for (w, _), rim in zip(branches, rims, strict=True)]
    return np.sum(weights, axis=0), np.sum([bias for _, bias in branches], axis=0)


def _holding(conv: Conv2d, linear: Linear) -> Conv2d:
    conv.weight = new_parameter("weight", linear[0])
    conv.bias = new_parameter("bias", linear[1])
    return conv


def _of_block(block: ConvNormAct) -> Linear:
    return _normalised(_values(block.conv.weight), block.bn)


def _of_branches(block: RepConv) -> Linear:
    branches = [_normalised(_values(conv.weight), norm) for conv, norm in (block.rbr_dense, block.rbr_1x1)]
    if block.rbr_identity is not None:
        outputs, inputs = branches[0][0].shape[:2]
        branches.append(_normalised(np.eye(inputs)[np.arange(outputs) % inputs, :, None, None], block.rbr_identity))
    return _summed(branches)


def _fold_implicit(head: YOLOv7Head) -> None:
    for conv, shift, gain in zip(head.m, head.ia, head.im, strict=True):
        weight = _values(conv.weight)
        factor = _values(gain.implicit).ravel()
        bias = _values(conv.bias) + weight[:, :, 0, 0] @ _values(shift.implicit).ravel()
        _holding(conv, (weight * factor.reshape(-1, 1, 1, 1), bias * factor))
    head.folded = True


class _SiLU(nn.Cell):
    """MindSpore's own is an operator that the converters lack."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.mul(x, ops.sigmoid(x))


class _Mish(nn.Cell):
    """x tanh(softplus(x)), which with s = sigmoid(-x) is x (1 - s^2) / (1 + s^2)."""

    def __init__(self) -> None:
        super().__init__()
        self.one = Tensor(np.ones(1, np.float32))

    def construct(self, x: Tensor) -> Tensor:
        rest = ops.sub(self.one, ops.sigmoid(x))
        squared = ops.mul(rest, rest)
        return ops.mul(x, ops.div(ops.sub(self.one, squared), ops.add(self.one, squared)))


class _Resize(nn.Cell):
    def construct(self, x: Tensor, factor: int) -> Tensor:
        return nearest_resize(x, x.shape[2] * factor, x.shape[3] * factor)


class _ByConvolution(nn.Cell):
    def __init__(self, expectation: Expectation) -> None:
        super().__init__()
        numbers = expectation.numbers.asnumpy().reshape(1, -1, 1, 1)
        self.conv = Conv2d(LayerOptions(), numbers.size, 1, 1)
        self.conv.weight = new_parameter("weight", numbers)

    def construct(self, probs: Tensor) -> Tensor:
        batch, _, bins, cells = probs.shape
        return self.conv(probs.reshape(-1, bins, 1, cells)).reshape(batch, 4, cells)


def _activated(conv: Conv2d, linear: Linear, act: nn.Cell) -> nn.Cell:
    layers = [_holding(conv, linear)] + [_folded(act)] * (not isinstance(act, nn.Identity))
    return nn.SequentialCell(layers)


def _folded(cell: nn.Cell) -> nn.Cell:
    if isinstance(cell, ConvNormAct):
        return _activated(cell.conv, _of_block(cell), cell.act)
    if isinstance(cell, RepConv):
        return _activated(cell.rbr_dense[0], _of_branches(cell), cell.act)
    if isinstance(cell, LargeKernel):
        return _activated(cell.conv.conv, _summed([_of_block(cell.conv), _of_block(cell.conv1)]), cell.act)
    if plain := {nn.SiLU: _SiLU, nn.Mish: _Mish, Enlarge: _Resize}.get(type(cell)):
        return plain()
    if isinstance(cell, Expectation):
        return _ByConvolution(cell)
    if isinstance(cell, YOLOv7Head):
        _fold_implicit(cell)
    if isinstance(cell, nn.SequentialCell | nn.CellList):
        return type(cell)([_folded(child) for child in cell])
    for name, child in list(cell.name_cells().items()):
        setattr(cell, name, _folded(child))
    return cell


class Deployed(nn.Cell):
    """Takes normalised float32 images, and gives what `Head.predict` does. It uses up the network that it is given."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = _folded(network)
        for name, parameter in self.parameters_and_names():
            parameter.name = name

    def construct(self, images: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self.network.head.predict(self.network.rows_on(images)[-1])
        return outputs[0] if len(outputs) == 1 else outputs
