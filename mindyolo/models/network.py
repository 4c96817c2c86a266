"""A network: its rows wired together, and its tensors by their checkpoint names."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mindyolo.config.rows import Row
from mindyolo.models.heads import Head
from mindyolo.runtime.ms import Parameter, Tensor, ms, nn, ops

ROW_PREFIX = "model.model."


class Network(nn.Cell):
    """Takes (batch, 3, height, width) images, uint8 or float, and gives the head's raw levels."""

    def __init__(self, rows: Sequence[Row], cells: Sequence[nn.Cell], backbone_rows: int, pixel_scale: float) -> None:
        super().__init__()
        self.rows = nn.CellList(list(cells))
        self.sources = tuple(row.sources for row in rows)
        self.backbone_rows = backbone_rows
        self.pixel_scale = pixel_scale
        self.head_prefix = f"{ROW_PREFIX}{len(cells) - 1}."
        for index, cell in enumerate(cells):
            for name, parameter in cell.parameters_and_names():
                parameter.name = f"{ROW_PREFIX}{index}.{name}"
        # Registered layers may have tensors of kinds for which we have no rule.
        self._as_built = {
            name: np.array(parameter.asnumpy())
            for name, parameter in self.named_parameters().items()
            if not name.endswith((".gamma", ".beta", ".moving_mean", ".moving_variance"))
            and not (name.endswith(".weight") and parameter.ndim > 1)
        }

    @property
    def head(self) -> Head:
        head: Head = self.rows[-1]
        return head

    def row_outputs(self, images: Tensor) -> tuple[Any, ...]:
        """The normalised input, then each row's output."""
        return self.rows_on(ops.cast(images, ms.float32) / self.pixel_scale)

    def rows_on(self, normalised: Tensor) -> tuple[Any, ...]:
        outputs: tuple[Any, ...] = (normalised,)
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
            elif kind in ("weight", "bias") and tensors.get(f"{owner}.weight", values).ndim > 1:
                bound = 1 / math.sqrt(math.prod(tensors[f"{owner}.weight"].shape[1:]))
                values[...] = np.random.default_rng([seed, zlib.crc32(name.encode())]).uniform(
                    -bound, bound, values.shape
                )
            elif name in self._as_built:
                values[...] = self._as_built[name]
        prefix = self.head_prefix
        self.head.initialise({name.removeprefix(prefix): v for name, v in tensors.items() if name.startswith(prefix)})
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
