"""Weight initialisation: the kinds of initial value that a parameter can have."""

import math
from dataclasses import dataclass

import numpy as np

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Constant:
    """One number for the whole tensor, or an array of the tensor's shape."""

    value: float | np.ndarray

    def __call__(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        return np.full(shape, self.value, np.float32)


@dataclass(frozen=True)
class Uniform:
    """Random values between `-bound` and `bound`."""

    bound: float

    def __call__(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-self.bound, self.bound, shape).astype(np.float32)


Initialiser = Constant | Uniform


def fan_in_uniform(kernel_shape: Shape) -> Uniform:
    """For a kernel and its bias: the bound is 1 / sqrt(inputs of one output channel)."""
    fan_in = math.prod(kernel_shape[1:])
    return Uniform(1 / math.sqrt(fan_in))
