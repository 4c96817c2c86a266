"""Every use of a MindSpore name that is private or undocumented."""

from typing import Any

from mindyolo.runtime.ms import nn


def sync_batch_norm_op(channels: int, eps: float) -> Any:
    """Ascend's kernel for BatchNorm over all ranks. It leaves the batch's own statistics in its last two inputs."""
    return nn.SyncBatchNorm(channels, eps=eps, momentum=0.0).bn_train
