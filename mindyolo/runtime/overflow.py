"""Detects overflow on every device. Ascend 910A saturates where others give Inf, and sets a register instead."""

from mindyolo.runtime.framework import Tensor, ms, nn, ops
from mindyolo.runtime.layers import total


class Overflow(nn.Cell):
    """1.0 if any of the tensors holds Inf or NaN, or if this device has overflowed since the last check; else 0.0."""

    def __init__(self, target: str) -> None:
        super().__init__()
        self.has_register = target == "Ascend"

    def construct(self, first: Tensor, second: Tensor) -> Tensor:
        # One Inf or NaN spoils a sum.
        finite = ms.amp.all_finite((first, second)) if self.has_register else ops.isfinite(total(first) + total(second))
        return 1.0 - finite.astype(ms.float32)

    def clear(self) -> None:
        """Forget an overflow from outside training, such as evaluation, which would cost the next update."""
        if self.has_register:
            ms.amp.all_finite((ops.zeros(1, ms.float32),))
