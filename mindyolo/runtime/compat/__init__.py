"""Every use of a MindSpore name that is private or undocumented, each behind a function of ours.

Look here first when a new MindSpore breaks something. tests/runtime/test_compat.py calls each of them.
"""

from typing import Any


def sync_batch_norm_op(channels: int, eps: float) -> Any:
    """Ascend's kernel for BatchNorm over all ranks. It leaves the batch's own statistics in its last two inputs."""
    from mindyolo.runtime.ms import nn  # here, because `compat.scheduler` must load without MindSpore

    return nn.SyncBatchNorm(channels, eps=eps, momentum=0.0).bn_train
