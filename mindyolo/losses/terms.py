"""Element-wise terms that losses are made of."""

import math

from mindyolo.runtime.framework import Tensor, nn, ops

_EPS = 1e-7
_FOCAL_ALPHA = 0.25


def complete_iou(centres: Tensor, sizes: Tensor, true_centres: Tensor, true_sizes: Tensor) -> Tensor:
    """CIoU of boxes given as (2, ...) centres and sizes; the result has the shape (...)."""
    low, high = centres - sizes / 2, centres + sizes / 2
    true_low, true_high = true_centres - true_sizes / 2, true_centres + true_sizes / 2
    shared_width, shared_height = ops.unstack(ops.relu(ops.minimum(high, true_high) - ops.maximum(low, true_low)))
    width, height = ops.unstack(sizes)
    true_width, true_height = ops.unstack(true_sizes)
    shared = shared_width * shared_height
    iou = shared / (width * height + true_width * true_height - shared + _EPS)
    diagonal = ops.square(ops.maximum(high, true_high) - ops.minimum(low, true_low)).sum(0) + _EPS
    distance = ops.square(centres - true_centres).sum(0) / diagonal
    angle = ops.atan(true_width / (true_height + _EPS)) - ops.atan(width / (height + _EPS))
    aspect = ops.square(angle) * (4 / math.pi**2)
    return iou - distance - aspect * ops.stop_gradient(aspect / (aspect + (1 - iou) + _EPS))


class CrossEntropy(nn.Cell):
    """Binary cross-entropy of logits, with a weight on positives, and the focal factor when `gamma` is above 0."""

    def __init__(self, positive_weight: float, gamma: float) -> None:
        super().__init__()
        self.positive_weight, self.gamma = positive_weight, gamma
        self.softplus = ops.Softplus()

    def construct(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.positive_weight == 1:
            loss = self.softplus(logits) - logits * targets
        else:
            loss = self.softplus(logits) * (1 - targets) + self.softplus(-logits) * targets * self.positive_weight
        if self.gamma == 0:
            return loss
        chance = ops.sigmoid(logits)
        wrong = targets * (1 - chance) + (1 - targets) * chance
        balance = targets * _FOCAL_ALPHA + (1 - targets) * (1 - _FOCAL_ALPHA)
        return loss * balance * ops.pow(wrong + _EPS, self.gamma)
