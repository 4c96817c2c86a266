"""Device collectives. All are sums, the one collective that MindSpore declares for every device."""

from typing import Any

import numpy as np

from mindyolo.runtime.ms import Tensor, ms, ops


def all_reduce_op() -> Any:
    """A primitive that sums a float tensor over the ranks; its gradient is the sum of the ranks' gradients."""
    return ops.AllReduce(ops.ReduceOp.SUM, ms.communication.GlobalComm.WORLD_COMM_GROUP)


def from_leader(values: np.ndarray, rank: int) -> np.ndarray:
    """Rank 0's float32 `values`, bit for bit, on every rank; the others give an array of the same shape."""
    own = values if rank == 0 else np.full_like(values, -0.0)  # x + -0.0 is x, even where x is -0.0
    return np.array(all_reduce_op()(Tensor(own, ms.float32)).asnumpy())
