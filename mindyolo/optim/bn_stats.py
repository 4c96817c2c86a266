"""BatchNorm's running mean and variance, which are updated outside the forward pass."""

import numpy as np

from mindyolo.models.layers.primitives import BatchNorm
from mindyolo.optim.flat_params import FlatParams, state
from mindyolo.runtime.ms import Tensor, nn, ops


class BatchNormStats(nn.Cell):
    """The norms only report each batch's statistics, and this averages them.

    So a recomputed forward pass does not count a batch twice, and a skipped update changes nothing.
    """

    def __init__(self, network: nn.Cell, momentum: float | None = None) -> None:
        """`momentum` replaces each norm's own."""
        super().__init__(auto_prefix=False)
        norms = [cell for _, cell in network.cells_and_names() if isinstance(cell, BatchNorm)]
        statistics = {}
        batch_weights = {}
        for norm in norms:
            old_weight = norm.momentum if momentum is None else momentum
            for tensor in (norm.moving_mean, norm.moving_variance):
                statistics[tensor.name] = tensor
                batch_weights[tensor.name] = np.full(tensor.shape, 1 - old_weight)
        self.flat_params = FlatParams("statistics", statistics)
        self.batch_weights = state("statistics.batch_weights", self.flat_params.pack(batch_weights))
        # The running statistics, including the batches of the update in progress.
        self.pending = self.flat_params.zeros("pending")

    def observe(self) -> Tensor:
        """Average in the batch that has just passed through the network."""
        of_batch = ops.concat(self.flat_params.flatten(self.flat_params.network_params))
        pending = self.pending + (of_batch - self.pending) * self.batch_weights
        ops.assign(self.pending, pending)
        return pending

    def commit(self, apply: Tensor) -> Tensor:
        """Keep the update's batches if `apply` is true, else drop them. This also clears any NaN out of the norms."""
        kept = ops.where(apply, self.pending, self.flat_params.values)
        values = self.flat_params.publish(kept)
        ops.assign(self.pending, values)
        return values
