"""Builds a network from layer rows."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from mindyolo.config.parts import NetworkConfig
from mindyolo.config.rows import Row
from mindyolo.errors import suggest
from mindyolo.models import blocks
from mindyolo.models.heads import YOLOv5Head
from mindyolo.runtime.framework import Parameter, Tensor, ms, nn, ops
from mindyolo.runtime.layers import Numerics

ROW_PREFIX = "model.model."
# Their first argument is a width that the config scales.
_SCALED = {layer.__name__: layer for layer in (blocks.ConvNormAct, blocks.Bottleneck, blocks.C3, blocks.SPPF)}
_REPEATS_INSIDE = ("C3",)
_PLAIN = {layer.__name__: layer for layer in (blocks.Upsample, blocks.Concat, blocks.Shortcut, nn.Identity)}
_JOINS = ("Concat", "Shortcut")
_HEADS = {"YOLOv5Head": YOLOv5Head}


@dataclass(frozen=True)
class _Built:
    cell: nn.Cell
    channels: int
    stride: float


def _construct(layer: Any, row: Row, supplied: Sequence[Any], written: Sequence[Any]) -> nn.Cell:
    """Call `layer`, with the row's arguments checked against its type annotations."""
    types = {name: kind for name, kind in layer.__init__.__annotations__.items() if name != "return"}
    names = list(types)[len(supplied) :]
    if len(written) > len(names):
        raise row.error(f"it has too many arguments; the optional ones are {', '.join(names) or 'none'}.")
    arguments = {}
    for name, value in (*zip(names, written, strict=False), *row.keywords.items()):
        if name not in names:
            raise row.error(f"it has no argument '{name}'.{suggest(name, names)}")
        try:
            checker = TypeAdapter(tuple[types[name]], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
            (arguments[name],) = checker.validate_python((value,))
        except ValidationError as error:
            raise row.error(f"its argument {name} is {value!r}. {error.errors()[0]['msg']}.") from None
    try:
        return layer(*supplied, **arguments)
    except (TypeError, ValueError) as error:
        raise row.error(f"{str(error).splitlines()[0].rstrip('.')}.") from None


def scaled_width(channels: int, config: NetworkConfig) -> int:
    return math.ceil(min(channels, config.max_channels or channels) * config.width_multiple / 8) * 8


def _build_row(row: Row, inputs: Sequence[_Built], config: NetworkConfig, numerics: Numerics) -> _Built:
    if row.layer not in _SCALED | _PLAIN:
        known = [*_SCALED, *_PLAIN]
        raise row.error(f"there is no such layer here.{suggest(row.layer, known)} The layers are {', '.join(known)}.")
    if (len(inputs) > 1) != (row.layer in _JOINS):
        raise row.error(f"it takes {'several sources' if row.layer in _JOINS else 'one source'}.")
    if len({source.stride for source in inputs}) > 1:
        raise row.error(f"its sources have different strides: {', '.join(f'{s.stride:g}' for s in inputs)}.")
    channels = inputs[0].channels
    if row.layer == "Shortcut" and [source.channels for source in inputs] != [channels] * 2:
        raise row.error("it adds two sources, which must have the same width.")
    if row.layer in _PLAIN:
        cells = [_construct(_PLAIN[row.layer], row, (), row.arguments) for _ in range(row.repeats)]
        channels = sum(source.channels for source in inputs) if row.layer == "Concat" else channels
    else:
        if not row.arguments or type(row.arguments[0]) is not int or row.arguments[0] < 1:
            raise row.error("its first argument must be the number of output channels.")
        width = scaled_width(row.arguments[0], config)
        inside = [row.repeats] if row.layer in _REPEATS_INSIDE else []
        cells = [
            _construct(
                _SCALED[row.layer], row, (numerics, width if copy else channels, width, *inside), row.arguments[1:]
            )
            for copy in range(1 if inside else row.repeats)
        ]
        channels = width
    stride = inputs[0].stride * math.prod(getattr(cell, "reduction", 1) for cell in cells)
    return _Built(cells[0] if len(cells) == 1 else nn.SequentialCell(cells), channels, stride)


class Network(nn.Cell):
    """Takes (batch, 3, height, width) images, uint8 or float, and gives the head's raw levels."""

    def __init__(self, rows: Sequence[Row], cells: Sequence[nn.Cell], backbone_rows: int, pixel_scale: float) -> None:
        super().__init__()
        self.rows = nn.CellList(list(cells))
        self.sources = tuple(row.sources for row in rows)
        self.backbone_rows, self.pixel_scale = backbone_rows, pixel_scale
        self.head_prefix = f"{ROW_PREFIX}{len(cells) - 1}."
        for index, cell in enumerate(cells):
            for name, parameter in cell.parameters_and_names():
                parameter.name = f"{ROW_PREFIX}{index}.{name}"

    @property
    def head(self) -> YOLOv5Head:
        head: YOLOv5Head = self.rows[-1]
        return head

    def row_outputs(self, images: Tensor) -> tuple[Any, ...]:
        """The normalised input, then each row's output."""
        outputs: tuple[Any, ...] = (ops.cast(images, ms.float32) / self.pixel_scale,)
        last = len(self.sources) - 1
        for index in range(len(self.sources)):
            inputs: tuple[Tensor, ...] = ()
            for source in self.sources[index]:
                inputs = (*inputs, outputs[source + 1])
            outputs = (*outputs, self.rows[index](inputs if len(inputs) > 1 or index == last else inputs[0]))
        return outputs

    def construct(self, images: Tensor) -> tuple[Tensor, ...]:
        levels: tuple[Tensor, ...] = self.row_outputs(images)[-1]
        return levels

    def recompute_rows(self, count: int) -> None:
        for index in range(min(count, len(self.rows))):
            self.rows[index].recompute()

    def named_parameters(self) -> dict[str, Parameter]:
        """By their checkpoint names."""
        return {
            f"{ROW_PREFIX}{index}.{name}": parameter
            for index, cell in enumerate(self.rows)
            for name, parameter in cell.parameters_and_names()
        }

    def constants(self) -> dict[str, np.ndarray]:
        return {self.head_prefix + name: values for name, values in self.head.constants().items()}

    def initial_tensors(self, seed: int) -> dict[str, np.ndarray]:
        """Weights to train from scratch. Each depends on the seed and its name alone."""
        tensors = {name: np.zeros(parameter.shape, np.float32) for name, parameter in self.named_parameters().items()}
        for name, values in tensors.items():
            owner, _, kind = name.rpartition(".")
            if kind in ("gamma", "moving_variance"):
                values[...] = 1
            elif kind in ("weight", "bias"):
                bound = 1 / math.sqrt(math.prod(tensors[f"{owner}.weight"].shape[1:]))
                values[...] = np.random.default_rng([seed, zlib.crc32(name.encode())]).uniform(
                    -bound, bound, values.shape
                )
        for name, prior in self.head.bias_priors().items():
            tensors[self.head_prefix + name] += prior
        return tensors

    def load(self, tensors: dict[str, np.ndarray]) -> None:
        for name, parameter in self.named_parameters().items():
            ops.assign(parameter, Tensor(tensors[name], ms.float32))

    def table(self) -> str:
        lines = [f"{'row':>5}  {'from':<18}{'layer':<16}{'values':>12}"]
        for index, (cell, sources) in enumerate(zip(self.rows, self.sources, strict=True)):
            values = sum(parameter.size for parameter in cell.trainable_params())
            lines.append(f"{index:>5}  {', '.join(map(str, sources)):<18}{type(cell).__name__:<16}{values:>12,}")
        return "\n".join(lines)


def create_model(config: NetworkConfig, nc: int, numerics: Numerics | None = None, pixel_scale: float = 255) -> Network:
    """A network in evaluation mode, whose convolutions are zero until weights are loaded."""
    numerics = numerics or Numerics()
    *body, last = rows = config.rows(nc)
    built = {-1: _Built(None, 3, 1)}
    for row in body:
        built[row.index] = _build_row(row, [built[source] for source in row.sources], config, numerics)
    if last.layer not in _HEADS:
        raise last.error(f"the last row must be a head: {', '.join(_HEADS)}.")
    features = [built[source] for source in last.sources]
    if [feature.stride for feature in features] != config.stride:
        found = ", ".join(f"{feature.stride:g}" for feature in features)
        raise last.error(f"its sources have the strides {found}, but network.stride is {config.stride}.")
    head = _construct(_HEADS[last.layer], last, (numerics, [feature.channels for feature in features]), last.arguments)
    if (head.nc, head.anchor_sizes.reshape(-1).tolist(), list(head.strides)) != (
        nc,
        np.array(config.anchors, np.float32).reshape(-1).tolist(),
        config.stride,
    ):
        raise last.error("write its arguments as [nc, anchors, stride], so that the loss and the head agree.")
    return Network(rows, [*(built[row.index].cell for row in body), head], len(config.backbone), pixel_scale)
