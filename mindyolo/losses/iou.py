"""IoU, GIoU and CIoU of boxes, element by element, for use in the graph."""

import math

from mindyolo.runtime.ms import Tensor, ops

_EPS = 1e-7
LARGEST_EXPONENT = 10.0  # of a size that is predicted as a logarithm; it keeps areas and their gradients finite


Box = tuple[Tensor, Tensor, Tensor, Tensor]
"""Centre x, centre y, width and height. The tensors of two boxes broadcast against each other."""


def _along(axis: int, first: Box, second: Box) -> tuple[Tensor, Tensor, Tensor]:
    """On one axis: the distance between the centres, the length that both cover, and the length of their hull.

    It takes no minimum or maximum, which on CPU cost ten times a subtraction when they broadcast.
    """
    half = first[axis + 2] * 0.5
    other_half = second[axis + 2] * 0.5
    distance = ops.abs(first[axis] - second[axis])
    middle = half + other_half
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
    (_, width, hull_width) = _along(0, first, second)
    (_, height, hull_height) = _along(1, first, second)
    shared, union = _shared_and_union(width, height, first, second)
    return shared / union - 1 + union / (hull_width * hull_height + _EPS)


def complete_iou(first: Box, second: Box, first_angle: Tensor | None = None) -> Tensor:
    """IoU, less a term for the distance between the centres and one for the difference in aspect."""
    (across, width, hull_width) = _along(0, first, second)
    (down, height, hull_height) = _along(1, first, second)
    shared, union = _shared_and_union(width, height, first, second)
    overlap = shared / union
    distance = (ops.square(across) + ops.square(down)) / (ops.square(hull_width) + ops.square(hull_height) + _EPS)
    aspect = ops.square((aspect_angle(first) if first_angle is None else first_angle) - aspect_angle(second))
    return overlap - distance - aspect * ops.stop_gradient(aspect / (aspect + (1 + 10 * _EPS - overlap)))


def aspect_angle(box: Box) -> Tensor:
    return ops.atan(box[2] / (box[3] + _EPS)) * (2 / math.pi)
