"""Steps that move pixels, and the boxes with them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from mindyolo import boxes
from mindyolo.config.transforms import Perspective
from mindyolo.data.augment.sample import GREY, Sample, Shape, join

TINY_SIDE = 2  # input pixels; boxes that are no wider are dropped
_WIDEST_ASPECT = 20
_LEAST_VISIBLE = 0.1  # of a box's area; an outline shows exactly what is left, so it needs a tenth of this


def mosaic(tiles: Sequence[Sample], shape: Shape, rng: np.random.Generator) -> Sample:
    """Four images around a random point of a canvas twice the size of `shape`."""
    x, y = int(rng.uniform(0.25, 0.75) * 2 * shape[1]), int(rng.uniform(0.25, 0.75) * 2 * shape[0])
    corners = [
        (x if quadrant % 2 else x - tile.image.shape[1], y if quadrant // 2 else y - tile.image.shape[0])
        for quadrant, tile in enumerate(tiles)
    ]
    return _compose(tiles, corners, shape)


def mosaic9(tiles: Sequence[Sample], shape: Shape, rng: np.random.Generator) -> Sample:
    """Three rows of three images, the first in the middle, seen through a window twice the size of `shape`."""
    x, y = int(rng.uniform(0, shape[1])), int(rng.uniform(0, shape[0]))
    below = y + max(tile.image.shape[0] for tile in tiles[:3])
    corners = []
    for number, tile in enumerate(tiles):
        (height, width), middle = tile.image.shape[:2], tiles[number - number % 3]
        corners.append(((x, x - width, x + middle.image.shape[1])[number % 3], (y, y - height, below)[number // 3]))
    return _compose(tiles, corners, shape)


def _compose(tiles: Sequence[Sample], corners: Sequence[tuple[int, int]], shape: Shape) -> Sample:
    height, width = 2 * shape[0], 2 * shape[1]
    canvas, parts = np.full((height, width, 3), GREY, np.uint8), []
    for tile, (left, top) in zip(tiles, corners, strict=True):
        tile_height, tile_width = tile.image.shape[:2]
        x1, y1, x2, y2 = max(left, 0), max(top, 0), min(left + tile_width, width), min(top + tile_height, height)
        if x1 < x2 and y1 < y2:
            canvas[y1:y2, x1:x2] = tile.image[y1 - top : y2 - top, x1 - left : x2 - left]
            parts.append(tile.placed(canvas, shift=(left, top)))
    whole = join(canvas, parts)
    clipped = boxes.clip(whole.boxes, width, height)
    uncut = (clipped == whole.boxes).all(axis=1)
    sliver = (clipped[:, 2:] - clipped[:, :2]).min(axis=1) <= 2 * TINY_SIDE  # the canvas may yet be halved
    return replace(whole, boxes=clipped).select(uncut | ~sliver)


def flip(sample: Sample, horizontal: bool) -> Sample:
    height, width = sample.image.shape[:2]
    if horizontal:
        return sample.placed(cv2.flip(sample.image, 1), scale=(-1, 1), shift=(width, 0))
    return sample.placed(cv2.flip(sample.image, 0), scale=(1, -1), shift=(0, height))


def _shift(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def _project(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    moved = points[..., :1] * matrix[:, 0] + points[..., 1:] * matrix[:, 1] + matrix[:, 2]
    return (moved[..., :2] / np.maximum(moved[..., 2:], 1e-3)).astype(np.float32)


def perspective(sample: Sample, step: Perspective, shape: Shape, rng: np.random.Generator) -> Sample:
    """A random view of the image's middle, of size `shape`. Objects that are hardly left in view are dropped."""
    height, width = shape
    tilt_x, tilt_y, angle, zoom, shear_x, shear_y, move_x, move_y = rng.uniform(-1, 1, 8)
    zoom = 1 + zoom * step.scale
    cosine, sine = (zoom * part(math.radians(angle * step.degrees)) for part in (math.cos, math.sin))
    shear_x, shear_y = (math.tan(math.radians(amount * step.shear)) for amount in (shear_x, shear_y))
    matrix = (
        _shift(width * (0.5 + move_x * step.translate), height * (0.5 + move_y * step.translate))
        @ np.array([[1, shear_x, 0], [shear_y, 1, 0], [0, 0, 1]])
        @ np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])
        @ np.array([[1, 0, 0], [0, 1, 0], [tilt_x * step.perspective, tilt_y * step.perspective, 1]])
        @ _shift(-sample.image.shape[1] / 2, -sample.image.shape[0] / 2)
    )
    # Boxes measure from a pixel's corner and OpenCV from its centre.
    for_pixels = _shift(-0.5, -0.5) @ matrix @ _shift(0.5, 0.5)
    if step.perspective:
        image = cv2.warpPerspective(sample.image, for_pixels, (width, height), borderValue=(GREY,) * 3)
    else:
        image = cv2.warpAffine(sample.image, for_pixels[:2], (width, height), borderValue=(GREY,) * 3)

    corners = _project(sample.boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2), matrix)
    moved = boxes.clip(np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1), width, height)
    outlines = sample.outlines.at(_project(sample.outlines.points, matrix))
    outlined = outlines.outlined(len(moved))
    if outlined.any():
        tight = outlines.visible_boxes(len(moved), width, height)
        tight = np.concatenate([np.maximum(tight, moved)[:, :2], np.minimum(tight, moved)[:, 2:]], axis=1)
        moved = np.where(outlined[:, None], boxes.clip(tight, width, height), moved)
    sides = moved[:, 2:] - moved[:, :2]
    least_area = boxes.area(sample.boxes) * zoom**2 * np.where(outlined, _LEAST_VISIBLE / 10, _LEAST_VISIBLE)
    keep = (
        (sides.min(axis=1) > TINY_SIDE)
        & (sides.max(axis=1) < _WIDEST_ASPECT * sides.min(axis=1))
        & (boxes.area(moved) > least_area)
    )
    return Sample(image, moved, sample.classes, outlines).select(keep)
