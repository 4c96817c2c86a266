"""An exponential moving average of the weights and the BatchNorm statistics."""

from collections.abc import Mapping, Sequence

import numpy as np

from mindyolo.optim.flat_params import FlatParams, read, state, write
from mindyolo.runtime.ms import Tensor, ms, nn, ops


class EMA(nn.Cell):
    def __init__(self, banks: Sequence[FlatParams], decay: float, ramp: float) -> None:
        super().__init__(auto_prefix=False)
        self.banks = tuple(banks)
        self.decay = decay
        self.ramp = ramp
        self.averages = ms.ParameterTuple([bank.like("average") for bank in banks])
        self.updates = state("ema.updates", np.int32(0))

    def construct(self, values: tuple[Tensor, ...], apply: Tensor) -> Tensor:
        """Move towards `values`, a vector for each bank, where `apply` is true."""
        updates = self.updates + ops.cast(apply, ms.int32)
        ops.assign(self.updates, updates)
        share = (1 - self.decay) + self.decay * ops.exp(ops.cast(updates, ms.float32) / -self.ramp)
        share = share * ops.cast(apply, ms.float32)
        for index in range(len(values)):
            ops.assign(self.averages[index], self.averages[index] + (values[index] - self.averages[index]) * share)
        return updates

    def state_dict(self) -> dict[str, np.ndarray]:
        pairs = zip(self.banks, self.averages, strict=True)
        return {name: values for bank, average in pairs for name, values in bank.unpack(read(average)).items()}

    def load_state_dict(self, tensors: Mapping[str, np.ndarray]) -> None:
        for bank, average in zip(self.banks, self.averages, strict=True):
            write(average, bank.pack(tensors))
