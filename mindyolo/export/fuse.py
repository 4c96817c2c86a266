"""Fuses a loaded network for export: BatchNorm and parallel branches become plain convolutions.

Each block does its own part, in its `fuse` method. This file walks the tree, and replaces those of MindSpore's
activations that the converters lack.
"""

import numpy as np

from mindyolo.models import Network
from mindyolo.models.layers.block import Block
from mindyolo.runtime.ms import Tensor, nn, ops


class _SiLU(nn.Cell):
    """x sigmoid(x)."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.mul(x, ops.sigmoid(x))


class _Mish(nn.Cell):
    """x tanh(softplus(x)), which with s = sigmoid(-x) is x (1 - s^2) / (1 + s^2)."""

    def __init__(self) -> None:
        super().__init__()
        self.one = Tensor(np.ones(1, np.float32))

    def construct(self, x: Tensor) -> Tensor:
        s = ops.sub(self.one, ops.sigmoid(x))
        squared = ops.mul(s, s)
        tanh_softplus = ops.div(ops.sub(self.one, squared), ops.add(self.one, squared))
        return ops.mul(x, tanh_softplus)


_PORTABLE_ACTIVATIONS = {nn.SiLU: _SiLU, nn.Mish: _Mish}


def fuse(cell: nn.Cell) -> nn.Cell:
    """The fused form of `cell` and of all that is inside it. `cell` itself cannot be used afterwards."""
    if type(cell) in _PORTABLE_ACTIVATIONS:
        return _PORTABLE_ACTIVATIONS[type(cell)]()
    if isinstance(cell, Block):
        cell = cell.fuse()
    if isinstance(cell, nn.SequentialCell | nn.CellList):
        return type(cell)([fuse(child) for child in cell])
    for name, child in list(cell.name_cells().items()):
        setattr(cell, name, fuse(child))
    return cell


class Deployed(nn.Cell):
    """What is exported. It takes normalised float32 images, and gives what `Head.predict` does.

    It fuses `network` in place.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = fuse(network)
        for name, parameter in self.parameters_and_names():
            parameter.name = name

    def construct(self, images: Tensor) -> Tensor | tuple[Tensor, ...]:
        maps = self.network.rows_on(images)[-1]
        outputs = self.network.head.predict(maps)
        return outputs[0] if len(outputs) == 1 else outputs
