"""The EMA (exponential moving average) of the weights and the BatchNorm statistics."""

from collections.abc import Mapping, Sequence

import numpy as np

from mindyolo.optim.flat_params import FlatParams, read, state, write
from mindyolo.runtime.ms import Tensor, ms, nn, ops


class EMA(nn.Cell):
    """After n updates its decay is `decay * (1 - exp(-n / ramp))`, so it follows the weights closely at first."""

    def __init__(self, flat_params: Sequence[FlatParams], decay: float, ramp: float) -> None:
        super().__init__(auto_prefix=False)
        self.flat_params = tuple(flat_params)
        self.decay = decay
        self.ramp = ramp
        self.averages = ms.ParameterTuple([params.zeros("average") for params in flat_params])
        self.updates = state("ema.updates", np.int32(0))

    def construct(self, values: tuple[Tensor, ...], apply: Tensor) -> Tensor:
        """If `apply` is true, move towards `values`, which has a vector for each of `flat_params`."""
        updates = self.updates + ops.cast(apply, ms.int32)
        ops.assign(self.updates, updates)
        new_weight = (1 - self.decay) + self.decay * ops.exp(ops.cast(updates, ms.float32) / -self.ramp)
        new_weight = new_weight * ops.cast(apply, ms.float32)
        for index in range(len(values)):
            average = self.averages[index] + (values[index] - self.averages[index]) * new_weight
            ops.assign(self.averages[index], average)
        return updates

    def state_dict(self) -> dict[str, np.ndarray]:
        tensors = {}
        for params, average in zip(self.flat_params, self.averages, strict=True):
            tensors.update(params.unpack(read(average)))
        return tensors

    def load_state_dict(self, tensors: Mapping[str, np.ndarray]) -> None:
        for params, average in zip(self.flat_params, self.averages, strict=True):
            write(average, params.pack(tensors))
