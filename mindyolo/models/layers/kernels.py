"""The arithmetic of fusing: convolution kernels as float64 arrays, on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mindyolo.runtime.ms import Parameter


class Kernel(NamedTuple):
    """A convolution's weight and bias."""

    weight: np.ndarray
    bias: np.ndarray


def as_float64(parameter: Parameter) -> np.ndarray:
    return np.array(parameter.asnumpy(), np.float64)


def identity_weight(channels: int, channels_per_group: int) -> np.ndarray:
    """The weight of a grouped 1x1 convolution that returns its input."""
    place_in_group = np.arange(channels) % channels_per_group
    return np.eye(channels_per_group)[place_in_group, :, None, None]


def sum_kernels(branches: Sequence[Kernel]) -> Kernel:
    """One kernel for the sum of parallel convolutions. Smaller kernels are centred in the largest."""
    size = max(branch.weight.shape[-1] for branch in branches)
    weights = []
    for branch in branches:
        margin = (size - branch.weight.shape[-1]) // 2
        weights.append(np.pad(branch.weight, [(0, 0), (0, 0), (margin, margin), (margin, margin)]))
    biases = [branch.bias for branch in branches]
    return Kernel(np.sum(weights, axis=0), np.sum(biases, axis=0))
