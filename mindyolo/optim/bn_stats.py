"""BatchNorm's running statistics, kept apart from the forward pass."""

import numpy as np

from mindyolo.models.layers.primitives import BatchNorm
from mindyolo.optim.flat_params import FlatParams, state
from mindyolo.runtime.ms import Tensor, nn, ops


class BatchNormStats(nn.Cell):
    """The norms only report each batch's statistics, and this averages them.

    So a recomputed forward pass does not count a batch twice, and a skipped update leaves no trace.
    """

    def __init__(self, network: nn.Cell, momentum: float | None = None) -> None:
        """`momentum` replaces each norm's own."""
        super().__init__(auto_prefix=False)
        norms = [cell for _, cell in network.cells_and_names() if isinstance(cell, BatchNorm)]
        pairs = [(tensor, norm) for norm in norms for tensor in (norm.moving_mean, norm.moving_variance)]
        self.bank = FlatParams("statistics", {tensor.name: tensor for tensor, _ in pairs})
        shares = {t.name: np.full(t.shape, 1 - (norm.momentum if momentum is None else momentum)) for t, norm in pairs}
        self.shares = state("statistics.shares", self.bank.pack(shares))
        self.pending = self.bank.like("pending")  # with the batches of the update that is under way

    def observe(self) -> Tensor:
        """Take in the batch that has just passed through the network."""
        pending = self.pending + (ops.concat(self.bank.flatten(self.bank.members)) - self.pending) * self.shares
        ops.assign(self.pending, pending)
        return pending

    def settle(self, apply: Tensor) -> Tensor:
        """Keep the update's batches where `apply` is true. Publishing also clears any NaN out of the norms."""
        values = self.bank.publish(ops.where(apply, self.pending, self.bank.values))
        ops.assign(self.pending, values)
        return values
