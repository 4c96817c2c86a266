"""Adapts a user's registered layer, so that it follows the run's precision and BatchNorm settings."""

import functools

from mindyolo.models.layers.convolutions import ConvNormAct
from mindyolo.models.layers.primitives import BatchNorm, Conv2d, LayerOptions
from mindyolo.runtime.ms import nn


def _convolution(
    options: LayerOptions, c1: int, c2: int, k: int = 1, s: int = 1, g: int = 1, act: bool = True, plain: bool = False
) -> nn.Cell:
    if plain:
        return Conv2d(options, c1, c2, k, s, k // 2, g, bias=True)
    return ConvNormAct(options, c1, c2, k, s, g=g, act=act)


def convolution_maker(options: LayerOptions) -> "functools.partial[nn.Cell]":
    """The `conv` that a registered layer's constructor is given."""
    return functools.partial(_convolution, options)


def foreign_norm(layer: nn.Cell) -> str | None:
    """The name of a BatchNorm that is not ours. Its statistics would be neither averaged nor saved."""
    for name, cell in layer.cells_and_names():
        if hasattr(cell, "moving_mean") and not isinstance(cell, BatchNorm):
            return str(name)
    return None
