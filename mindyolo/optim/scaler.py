"""The loss scale of mixed precision training, and the count of updates whose gradients overflowed."""

import numpy as np

from mindyolo.optim.flat_params import state
from mindyolo.runtime.ms import Tensor, ms, nn, ops

_LARGEST_SCALE = 2.0**24


class LossScaler(nn.Cell):
    """A dynamic loss scale halves at each overflow, down to 1. It doubles after `window` updates with no overflow."""

    def __init__(self, scale: float, dynamic: bool, window: int = 2000) -> None:
        super().__init__(auto_prefix=False)
        self.dynamic = dynamic
        self.window = window
        self.scale = state("scaler.scale", np.float32(scale))
        self.clean_updates = state("scaler.clean_updates", np.int32(0))
        self.overflows = state("scaler.overflows", np.int32(0))
        self.overflow_streak = state("scaler.overflow_streak", np.int32(0))

    def construct(self, finite: Tensor) -> Tensor:
        clean = ops.cast(finite, ms.int32)
        ops.assign(self.overflows, self.overflows + 1 - clean)
        ops.assign(self.overflow_streak, (self.overflow_streak + 1) * (1 - clean))
        if self.dynamic:
            clean_updates = (self.clean_updates + 1) * clean
            grows = clean_updates >= self.window
            doubled = ops.minimum(self.scale * 2, _LARGEST_SCALE)
            if_finite = ops.where(grows, doubled, self.scale)
            halved = ops.maximum(self.scale / 2, 1.0)
            ops.assign(self.scale, ops.where(finite, if_finite, halved))
            ops.assign(self.clean_updates, clean_updates * (1 - ops.cast(grows, ms.int32)))
        return finite
