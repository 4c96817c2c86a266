"""Element-wise terms that losses are made of."""

import math

from mindyolo.runtime.framework import Tensor, nn, ops

_EPS = 1e-7
_FOCAL_ALPHA = 0.25
LEAST_CHANCE = 1e-20  # keeps a logarithm finite
LARGEST_EXPONENT = 10.0  # of a size that is predicted as a logarithm; it keeps areas and their gradients finite


Box = tuple[Tensor, Tensor, Tensor, Tensor]
"""Centre x, centre y, width and height. The tensors of two boxes broadcast against each other."""


def _along(axis: int, first: Box, second: Box) -> tuple[Tensor, Tensor, Tensor]:
    """On one axis: the distance between the centres, the length that both cover, and the length of their hull.

    It takes no minimum or maximum, which on CPU cost ten times a subtraction when they broadcast.
    """
    half, other_half = first[axis + 2] * 0.5, second[axis + 2] * 0.5
    distance, middle = ops.abs(first[axis] - second[axis]), half + other_half
    spread = distance + ops.relu(ops.abs(half - other_half) - distance)
    return distance, ops.relu(middle - spread), middle + spread


def _shared_and_union(width: Tensor, height: Tensor, first: Box, second: Box) -> tuple[Tensor, Tensor]:
    shared = width * height
    return shared, first[2] * first[3] + (second[2] * second[3] + _EPS) - shared


def iou(first: Box, second: Box) -> Tensor:
    shared, union = _shared_and_union(_along(0, first, second)[1], _along(1, first, second)[1], first, second)
    return shared / union


def generalised_iou(first: Box, second: Box) -> Tensor:
    """IoU, less the share of the box around both that neither covers."""
    (_, width, hull_width), (_, height, hull_height) = _along(0, first, second), _along(1, first, second)
    shared, union = _shared_and_union(width, height, first, second)
    return shared / union - 1 + union / (hull_width * hull_height + _EPS)


def complete_iou(first: Box, second: Box, first_slant: Tensor | None = None) -> Tensor:
    """IoU, less a term for the distance between the centres and one for the difference in aspect."""
    (across, width, hull_width), (down, height, hull_height) = _along(0, first, second), _along(1, first, second)
    shared, union = _shared_and_union(width, height, first, second)
    overlap = shared / union
    distance = (ops.square(across) + ops.square(down)) / (ops.square(hull_width) + ops.square(hull_height) + _EPS)
    aspect = ops.square((slant(first) if first_slant is None else first_slant) - slant(second))
    return overlap - distance - aspect * ops.stop_gradient(aspect / (aspect + (1 + 10 * _EPS - overlap)))


def slant(box: Box) -> Tensor:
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
