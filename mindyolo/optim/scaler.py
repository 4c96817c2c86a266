"""Loss scaling, and the count of updates that overflowed."""

import numpy as np

from mindyolo.optim.flat_params import state
from mindyolo.runtime.ms import Tensor, ms, nn, ops

_LARGEST_SCALE = 2.0**24


class LossScaler(nn.Cell):
    """A dynamic scale halves at each overflow, down to 1, and doubles after `window` clean updates."""

    def __init__(self, scale: float, dynamic: bool, window: int = 2000) -> None:
        super().__init__(auto_prefix=False)
        self.dynamic = dynamic
        self.window = window
        self.scale = state("scaler.scale", np.float32(scale))
        self.clean = state("scaler.clean", np.int32(0))
        self.overflows = state("scaler.overflows", np.int32(0))
        self.streak = state("scaler.streak", np.int32(0))

    def construct(self, finite: Tensor) -> Tensor:
        good = ops.cast(finite, ms.int32)
        ops.assign(self.overflows, self.overflows + 1 - good)
        ops.assign(self.streak, (self.streak + 1) * (1 - good))
        if self.dynamic:
            clean = (self.clean + 1) * good
            grows = clean >= self.window
            larger = ops.where(grows, ops.minimum(self.scale * 2, _LARGEST_SCALE), self.scale)
            ops.assign(self.scale, ops.where(finite, larger, ops.maximum(self.scale / 2, 1.0)))
            ops.assign(self.clean, clean * (1 - ops.cast(grows, ms.int32)))
        return finite
