"""Builds a network from layer rows, and explains the rows that cannot be built."""

import inspect
import math
import pkgutil
import typing
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import GenericAlias
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from mindyolo.config import registry
from mindyolo.config.families import FAMILIES
from mindyolo.config.rows import Row
from mindyolo.config.sections import NetworkConfig
from mindyolo.errors import suggest
from mindyolo.models.heads import Head
from mindyolo.models.layers import PLAIN, POOLS, REPEATING, SCALED
from mindyolo.models.layers.plugin_layer import convolution_maker, foreign_norm
from mindyolo.models.layers.primitives import LayerOptions
from mindyolo.models.layers.routing import CBLinear
from mindyolo.models.network import Network
from mindyolo.runtime.ms import nn

_JOINS = ("Concat", "Shortcut", "CBFuse")


@dataclass(frozen=True)
class _Built:
    cell: nn.Cell
    channels: int
    stride: float


def _construct(layer: Any, row: Row, supplied: Sequence[Any], written: Sequence[Any]) -> Any:
    """Call `layer`, with the row's arguments checked against its type annotations."""
    parameters = list(inspect.signature(layer.__init__).parameters.values())[1 + len(supplied) :]
    names = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    types = typing.get_type_hints(layer.__init__, include_extras=True)
    if len(written) > len(names):
        raise row.error(f"it has too many arguments; the optional ones are {', '.join(names) or 'none'}.")
    arguments = {}
    for name, value in (*zip(names, written, strict=False), *row.keywords.items()):
        if name not in names:
            raise row.error(f"it has no argument '{name}'.{suggest(name, names)}")
        try:
            wrapped: Any = GenericAlias(tuple, types.get(name, Any))  # a bare dataclass would refuse the config
            checker = TypeAdapter(wrapped, config=ConfigDict(arbitrary_types_allowed=True))
            (arguments[name],) = checker.validate_python((value,))
        except ValidationError as error:
            raise row.error(f"its argument {name} is {value!r}. {error.errors()[0]['msg']}.") from None
    try:
        return layer(*supplied, **arguments)
    except (TypeError, ValueError) as error:
        raise row.error(f"{str(error).splitlines()[0].rstrip('.')}.") from None


def scaled_width(channels: int, config: NetworkConfig) -> int:
    return math.ceil(min(channels, config.max_channels or channels) * config.width_multiple / 8) * 8


def _stacked(cells: Sequence[nn.Cell], channels: int, source: _Built) -> _Built:
    stride = source.stride * math.prod(getattr(cell, "reduction", 1) for cell in cells)
    return _Built(cells[0] if len(cells) == 1 else nn.SequentialCell(list(cells)), channels, stride)


def _scaled_row(row: Row, source: _Built, config: NetworkConfig, options: LayerOptions) -> _Built:
    if not row.arguments or type(row.arguments[0]) is not int or row.arguments[0] < 1:
        raise row.error("its first argument must be the number of output channels.")
    width = scaled_width(row.arguments[0], config)
    written = row.arguments[1:]
    if row.layer == "C3k2" and config.scale in ("m", "l", "x"):
        written = (True, *written[1:])
    inside = [row.repeats] if row.layer in REPEATING else []
    layer = SCALED.get(row.layer) or registry.LAYERS[row.layer]
    maker = options if row.layer in SCALED else convolution_maker(options)
    cells = [
        _construct(layer, row, (maker, width if copy else source.channels, width, *inside), written)
        for copy in range(1 if inside else row.repeats)
    ]
    if row.layer not in SCALED and (name := foreign_norm(cells[0])):
        raise row.error(f"its {name} is a BatchNorm of MindSpore's own. Make it with the constructor's `conv`.")
    return _stacked(cells, width, source)


def _fusing_row(row: Row, inputs: Sequence[_Built]) -> _Built:
    *others, last = inputs
    cell = _construct(PLAIN[row.layer], row, (), row.arguments)
    if len(cell.picks) != len(others) or not all(isinstance(other.cell, CBLinear) for other in others):
        raise row.error("all its sources but the last must be CBLinear rows, with an index for each.")
    for pick, other in zip(cell.picks, others, strict=True):
        if other.cell.widths[pick : pick + 1] != (last.channels,) or other.stride % last.stride:
            raise row.error(f"the part {pick} of a source does not fit its last, of {last.channels} channels.")
    return replace(last, cell=cell)


def _build_row(row: Row, inputs: Sequence[_Built], config: NetworkConfig, options: LayerOptions) -> _Built:
    built_in = [*SCALED, *PLAIN, *POOLS, "CBLinear"]
    if row.layer not in (known := [*built_in, *registry.LAYERS]):
        hint = suggest(row.layer, known) or f" The layers are {', '.join(known)}. {registry.HOW_TO_LOAD}"
        raise row.error(f"there is no such layer here.{hint}")
    if row.layer in built_in and row.layer in registry.LAYERS:
        raise row.error("a registered layer has the name of this built-in one. Rename yours.")
    if (len(inputs) > 1) != (row.layer in _JOINS):
        raise row.error(f"it takes {'several sources' if row.layer in _JOINS else 'one source'}.")
    if row.layer == "CBFuse":
        return _fusing_row(row, inputs)
    if any(isinstance(source.cell, CBLinear) for source in inputs):
        raise row.error("only CBFuse can take a CBLinear row.")
    if len({source.stride for source in inputs}) > 1:
        raise row.error(f"its sources have different strides: {', '.join(f'{s.stride:g}' for s in inputs)}.")
    first = inputs[0]
    if row.layer == "Shortcut" and [source.channels for source in inputs] != [first.channels] * 2:
        raise row.error("it adds two sources, which must have the same width.")
    if row.layer == "CBLinear":
        return _Built(_construct(CBLinear, row, (options, first.channels), row.arguments), 0, first.stride)
    if row.layer in POOLS:
        pools = [_construct(POOLS[row.layer], row, (options,), row.arguments) for _ in range(row.repeats)]
        return _stacked(pools, first.channels, first)
    if row.layer not in PLAIN:
        return _scaled_row(row, first, config, options)
    cells = [_construct(PLAIN[row.layer], row, (), row.arguments) for _ in range(row.repeats)]
    return _stacked(cells, sum(s.channels for s in inputs) if row.layer == "Concat" else first.channels, first)


def head_class(config: NetworkConfig) -> type[Head]:
    last = config.rows(nc=1)[-1]
    heads = {family.head_name: family.head for family in FAMILIES.values()} | registry.TASK_HEADS
    if last.layer not in heads:
        raise last.error(f"the last row must be a head: {', '.join(heads)}.")
    kind: type[Head] = pkgutil.resolve_name(heads[last.layer])
    return kind


def _build_head(row: Row, features: Sequence[_Built], config: NetworkConfig, nc: int, options: LayerOptions) -> Head:
    kind = head_class(config)
    if [feature.stride for feature in features] != config.stride * kind.sources_per_level:
        found = ", ".join(f"{feature.stride:g}" for feature in features)
        raise row.error(f"its sources have the strides {found}, but network.stride is {config.stride}.")
    written = row.arguments
    if row.layer == "YOLOv4Head" and len(written) == 2:
        written = (*written, config.stride)
    head: Head = _construct(kind, row, (options, [feature.channels for feature in features]), written)
    anchors = np.array(config.anchors if head.anchor_sizes.size else [], np.float32)
    if (head.nc, list(head.strides)) != (nc, config.stride) or head.anchor_sizes.ravel().tolist() != [*anchors.flat]:
        raise row.error("write its arguments as the words nc, anchors and stride, so that the loss and the head agree.")
    return head


def create_model(
    config: NetworkConfig, nc: int, options: LayerOptions | None = None, pixel_scale: float = 255
) -> Network:
    """A network in evaluation mode, whose convolutions are zero until weights are loaded."""
    options = options or LayerOptions()
    *body, last = rows = config.rows(nc)
    built = {-1: _Built(None, 3, 1)}
    for row in body:
        built[row.index] = _build_row(row, [built[source] for source in row.sources], config, options)
    head = _build_head(last, [built[source] for source in last.sources], config, nc, options)
    return Network(rows, [*(built[row.index].cell for row in body), head], len(config.backbone), pixel_scale)
