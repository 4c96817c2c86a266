"""Element-wise terms that losses are made of."""

import math

from mindyolo.runtime.framework import Tensor, nn, ops

_EPS = 1e-7
_FOCAL_ALPHA = 0.25


Box = tuple[Tensor, Tensor, Tensor, Tensor]
"""Centre x, centre y, width and height. The tensors of two boxes broadcast against each other."""


def _shared_sides(first: Box, second: Box) -> tuple[Tensor, Tensor]:
    """The width and height of the intersection; negative by the gap where there is none."""
    sides: tuple[Tensor, ...] = ()
    for axis in (0, 1):
        half, other_half = first[axis + 2] / 2, second[axis + 2] / 2
        high = ops.minimum(first[axis] + half, second[axis] + other_half)
        sides = (*sides, high - ops.maximum(first[axis] - half, second[axis] - other_half))
    return sides[0], sides[1]


def _iou_from(width: Tensor, height: Tensor, first: Box, second: Box) -> Tensor:
    shared = ops.relu(width) * ops.relu(height)
    return shared / (first[2] * first[3] + (second[2] * second[3] + _EPS) - shared)


def iou(first: Box, second: Box) -> Tensor:
    width, height = _shared_sides(first, second)
    return _iou_from(width, height, first, second)


def complete_iou(first: Box, second: Box) -> Tensor:
    """IoU, less a term for the distance between the centres and one for the difference in aspect."""
    width, height = _shared_sides(first, second)
    overlap = _iou_from(width, height, first, second)
    diagonal = ops.square(first[2] + second[2] - width) + ops.square(first[3] + second[3] - height)
    distance = (ops.square(first[0] - second[0]) + ops.square(first[1] - second[1])) / (diagonal + _EPS)
    aspect = ops.square(_slant(first) - _slant(second))
    return overlap - distance - aspect * ops.stop_gradient(aspect / (aspect + ((1 + _EPS) - overlap) + _EPS))


def _slant(box: Box) -> Tensor:
    return ops.atan(box[2] / (box[3] + _EPS)) * (2 / math.pi)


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
