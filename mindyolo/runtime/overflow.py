"""Detects overflow on every device. Ascend 910A saturates where others give Inf, and sets a register instead."""

from mindyolo.runtime.ms import Parameter, Tensor, ms, nn, ops
from mindyolo.runtime.operators import total


class Overflow(nn.Cell):
    """1.0 if any of the tensors holds Inf or NaN, or if this device has overflowed since the last check; else 0.0."""

    def __init__(self, target: str) -> None:
        super().__init__(auto_prefix=False)
        self.has_register = target == "Ascend"
        self.noted = Parameter(Tensor(0, ms.float32), name="overflow.noted", requires_grad=False)

    def _now(self, first: Tensor, second: Tensor) -> Tensor:
        # A sum is finite only if all its terms are.
        finite = ms.amp.all_finite((first, second)) if self.has_register else ops.isfinite(total(first) + total(second))
        return 1.0 - finite.astype(ms.float32)

    def note(self, first: Tensor, second: Tensor) -> Tensor:
        """Read the register now, for the next check: another model's pass may come between."""
        return ops.assign(self.noted, ops.maximum(self.noted, self._now(first, second)))

    def construct(self, first: Tensor, second: Tensor) -> Tensor:
        overflowed = self._now(first, second)
        if self.has_register:
            overflowed = ops.maximum(overflowed, self.noted)
            ops.assign(self.noted, ops.zeros_like(overflowed))
        return overflowed

    def clear(self) -> None:
        """Forget an overflow from outside training, such as evaluation, which would skip the next update."""
        if self.has_register:
            ms.amp.all_finite((ops.zeros(1, ms.float32),))
