"""Many parameters as one vector, so that an update takes a few large operators in place of hundreds of small ones."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from mindyolo.runtime.ms import Parameter, Tensor, ms, nn, ops
from mindyolo.structures import flat

_each = ops.HyperMap()


def state(name: str, values: np.ndarray | np.generic) -> Parameter:
    """A tensor that compiled code may assign to."""
    return Parameter(Tensor(values), name=name, requires_grad=False)


def read(parameter: Parameter) -> np.ndarray:
    """A copy: on CPU, `asnumpy` shares memory that the next update overwrites."""
    return np.array(parameter.asnumpy())


def write(parameter: Parameter, values: object) -> None:
    ops.assign(parameter, Tensor(np.array(values), parameter.dtype))


class FlatParams(nn.Cell):
    """Owns the values of some of a network's parameters; the parameters themselves are working copies.

    Tensors of one shape lie together, so that one Split hands them all out. A slice for each takes several
    times longer to compile and to run.
    """

    def __init__(self, name: str, parameters: Mapping[str, Parameter]) -> None:
        super().__init__(auto_prefix=False)
        self.label = name
        self.shapes = dict(sorted(((key, value.shape) for key, value in parameters.items()), key=lambda item: item[1]))
        self.members = ms.ParameterTuple([parameters[key] for key in self.shapes])
        runs = []
        first = 0
        offset = 0
        for shape, alike in itertools.groupby(self.shapes.values()):
            count = len(list(alike))
            runs.append((first, count, offset, count * math.prod(shape), (count * shape[0], *shape[1:])))
            first = first + count
            offset = offset + count * math.prod(shape)
        self.runs = tuple(runs)
        self.size = offset
        self.splits = tuple(ops.Split(0, run[1]) for run in runs)
        self.values = self.like("values")
        self.concat = ops.Concat(0)
        self.reshape = ops.Reshape()
        self.slice = ops.Slice()
        self.assign = ops.Assign()

    def like(self, purpose: str) -> Parameter:
        """A new vector of zeros with this bank's layout."""
        return state(f"{self.label}.{purpose}", np.zeros(self.size, np.float32))

    def flatten(self, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """The parts of one vector, from tensors that are shaped and ordered like `members`."""
        parts: tuple[Tensor, ...] = ()
        for first, count, _, _, _ in self.runs:
            run = self.concat(tensors[first : first + count]) if count > 1 else tensors[first]
            parts = (*parts, self.reshape(run, (-1,)))
        return parts

    def publish(self, values: Tensor) -> Tensor:
        """Store `values`, and copy them into the network."""
        pieces: tuple[Tensor, ...] = ()
        for index in range(len(self.runs)):
            _, count, offset, length, stacked = self.runs[index]
            run = self.reshape(self.slice(values, (offset,), (length,)), stacked)
            pieces = pieces + (self.splits[index](run) if count > 1 else (run,))
        _each(self.assign, self.members, pieces)
        self.assign(self.values, values)
        return values

    def pack(self, tensors: Mapping[str, np.ndarray]) -> np.ndarray:
        return flat.flatten(tensors[name] for name in self.shapes)

    def unpack(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return flat.unflatten(vector, self.shapes)
