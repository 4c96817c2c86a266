"""Custom layers from plugins: how they are built, and how their parameters are initialised."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from mindyolo.models.initialisers import Constant, Initialiser, fan_in_uniform
from mindyolo.models.layers.base import BuiltRow, Layer, RowContext
from mindyolo.models.layers.convolutions import ConvNormAct
from mindyolo.models.layers.primitives import BatchNorm, Conv2d, LayerOptions
from mindyolo.runtime.ms import Parameter, nn


def _convolution(
    options: LayerOptions, c1: int, c2: int, k: int = 1, s: int = 1, g: int = 1, act: bool = True, plain: bool = False
) -> nn.Cell:
    """The `conv` that a custom layer's constructor is given. It follows the run's precision and BatchNorm settings."""
    if plain:
        return Conv2d(options, c1, c2, k, s, k // 2, g, bias=True)
    return ConvNormAct(options, c1, c2, k, s, g=g, act=act)


def build_plugin_row(layer: Any, context: RowContext) -> BuiltRow:
    """A custom layer is made as `layer(conv, c1, c2, ...)`, once for each of the row's repeats."""
    Layer.check_sources(context)
    conv = functools.partial(_convolution, context.options)

    def create(c1: int, c2: int) -> nn.Cell:
        cell = context.create(layer, (conv, c1, c2), context.row.arguments[1:])
        if name := _foreign_norm(cell):
            cause = f"its {name} is a BatchNorm of MindSpore's own, whose statistics would not be saved."
            raise context.row.error(f"{cause} Make it with the constructor's `conv`.")
        return cell

    return context.repeat(create)


def _foreign_norm(layer: nn.Cell) -> str | None:
    """The name of a BatchNorm that is not ours. Its statistics would be neither averaged nor saved."""
    for name, cell in layer.cells_and_names():
        if hasattr(cell, "moving_mean") and not isinstance(cell, BatchNorm):
            return str(name)
    return None


def initialiser_by_name(name: str, parameters: Mapping[str, Parameter]) -> Initialiser:
    """For a parameter of a cell that is no `Block`: a custom layer, or MindSpore's nn.Conv2d or nn.Dense inside it.

    Such a cell cannot tell us, so the parameter's name decides. docs/extending.md promises these rules.
    """
    owner, _, attribute = name.rpartition(".")
    if attribute in ("gamma", "moving_variance"):
        return Constant(1)
    if attribute in ("beta", "moving_mean"):
        return Constant(0)
    weight = parameters.get(f"{owner}.weight")
    if attribute in ("weight", "bias") and weight is not None and weight.ndim > 1:
        return fan_in_uniform(weight.shape)
    return Constant(np.array(parameters[name].asnumpy()))
