"""Many parameters as one vector, so that an update takes a few large operators in place of hundreds of small ones."""

import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from mindyolo.runtime.ms import Parameter, Tensor, ms, nn, ops
from mindyolo.structures import flat

_map = ops.HyperMap()

Run = tuple[int, int, int, int, tuple[int, ...]]
"""Adjacent tensors of one shape: the index of the first, their count, their offset and length in the vector, and
their shape when concatenated along the first axis."""


def state(name: str, values: np.ndarray | np.generic) -> Parameter:
    """A tensor that compiled code may assign to."""
    return Parameter(Tensor(values), name=name, requires_grad=False)


def read(parameter: Parameter) -> np.ndarray:
    """A copy: on CPU, `asnumpy` shares memory that the next update overwrites."""
    return np.array(parameter.asnumpy())


def write(parameter: Parameter, values: object) -> None:
    ops.assign(parameter, Tensor(np.array(values), parameter.dtype))


def _runs(shapes: Iterable[tuple[int, ...]]) -> tuple[Run, ...]:
    runs = []
    first = 0
    offset = 0
    for shape, equal_shapes in itertools.groupby(shapes):
        count = len(list(equal_shapes))
        length = count * math.prod(shape)
        stacked_shape = (count * shape[0], *shape[1:])
        runs.append((first, count, offset, length, stacked_shape))
        first += count
        offset += length
    return tuple(runs)


class FlatParams(nn.Cell):
    """Owns the values of some of a network's parameters; the parameters themselves are working copies.

    Tensors of one shape are adjacent, and form a run, so that one Split separates them all. A slice for each tensor
    takes several times longer to compile and to run.
    """

    def __init__(self, name: str, parameters: Mapping[str, Parameter]) -> None:
        super().__init__(auto_prefix=False)
        self.label = name
        names = sorted(parameters, key=lambda key: parameters[key].shape)
        self.shapes = {key: parameters[key].shape for key in names}
        self.network_params = ms.ParameterTuple([parameters[key] for key in names])
        self.runs = _runs(self.shapes.values())
        self.size = sum(length for _, _, _, length, _ in self.runs)
        self.splits = tuple(ops.Split(0, count) for _, count, _, _, _ in self.runs)
        self.values = self.zeros("values")
        self.concat = ops.Concat(0)
        self.reshape = ops.Reshape()
        self.slice = ops.Slice()
        self.assign = ops.Assign()

    def zeros(self, purpose: str) -> Parameter:
        """A new vector of zeros with the layout of `values`."""
        return state(f"{self.label}.{purpose}", np.zeros(self.size, np.float32))

    def flatten(self, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """The parts of one vector, from tensors that are shaped and ordered like `network_params`."""
        parts: tuple[Tensor, ...] = ()
        for first, count, _, _, _ in self.runs:
            run = self.concat(tensors[first : first + count]) if count > 1 else tensors[first]
            parts = (*parts, self.reshape(run, (-1,)))
        return parts

    def publish(self, values: Tensor) -> Tensor:
        """Store `values`, and copy them into the network."""
        pieces: tuple[Tensor, ...] = ()
        for index in range(len(self.runs)):
            _, count, offset, length, stacked_shape = self.runs[index]
            run = self.reshape(self.slice(values, (offset,), (length,)), stacked_shape)
            separate = self.splits[index](run) if count > 1 else (run,)
            pieces = pieces + separate
        _map(self.assign, self.network_params, pieces)
        self.assign(self.values, values)
        return values

    def pack(self, tensors: Mapping[str, np.ndarray]) -> np.ndarray:
        """On the host: one vector from tensors by name."""
        return flat.flatten(tensors[name] for name in self.shapes)

    def unpack(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """On the host: tensors by name from one vector."""
        return flat.unflatten(vector, self.shapes)
