"""Steps that move pixels, and the boxes with them."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from mindyolo.config.transforms import Perspective
from mindyolo.data.transforms.mosaic import TINY_SIDE, Canvas, Tile
from mindyolo.data.transforms.sample import GREY, Sample, Shape
from mindyolo.structures import boxes

_WIDEST_ASPECT = 20
_LEAST_VISIBLE = 0.1  # of a box's area; an outline shows exactly what is left, so it needs a tenth of this


def mosaic(tiles: Sequence[Tile], shape: Shape, rng: np.random.Generator) -> Canvas:
    """Four images around a random point of a canvas twice the size of `shape`."""
    x, y = int(rng.uniform(0.25, 0.75) * 2 * shape[1]), int(rng.uniform(0.25, 0.75) * 2 * shape[0])
    placed = [
        tile.at(x if quadrant % 2 else x - tile.width, y if quadrant // 2 else y - tile.height)
        for quadrant, tile in enumerate(tiles)
    ]
    return Canvas(placed, (2 * shape[0], 2 * shape[1]))


def mosaic9(tiles: Sequence[Tile], shape: Shape, rng: np.random.Generator) -> Canvas:
    """Three rows of three images, the first in the middle, seen through a window twice the size of `shape`."""
    x, y = int(rng.uniform(0, shape[1])), int(rng.uniform(0, shape[0]))
    below = y + max(tile.height for tile in tiles[:3])
    placed = []
    for number, tile in enumerate(tiles):
        row, column = divmod(number, 3)
        placed.append(tile.at((x, x - tile.width, x + tiles[3 * row].width)[column], (y, y - tile.height, below)[row]))
    return Canvas(placed, (2 * shape[0], 2 * shape[1]))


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


def _warp(sample: Sample, matrix: np.ndarray, shape: Shape) -> Sample:
    """Each box becomes the upright box around its corners."""
    # Boxes measure from a pixel's corner and OpenCV from its centre.
    for_pixels = _shift(-0.5, -0.5) @ matrix @ _shift(0.5, 0.5)
    if matrix[2, :2].any():
        image = cv2.warpPerspective(sample.image, for_pixels, shape[::-1], borderValue=(GREY,) * 3)
    else:
        image = cv2.warpAffine(sample.image, for_pixels[:2], shape[::-1], borderValue=(GREY,) * 3)
    corners = _project(sample.boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2), matrix)
    moved = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
    return Sample(image, moved, sample.classes, sample.outlines.at(_project(sample.outlines.points, matrix)))


def _in_view(sample: Sample, seen: np.ndarray, loose: np.ndarray, areas: np.ndarray) -> Sample:
    """Fit the `loose` ones of the `seen` boxes to their outlines, and drop objects of whose `areas` little is left."""
    if len(sample.outlines.owners) and (loose := loose & sample.outlines.outlined(len(seen))).any():
        tight = sample.outlines.select(loose).visible_boxes(int(loose.sum()), *sample.image.shape[1::-1])
        seen[loose] = np.minimum(np.maximum(tight, seen[loose][:, [0, 1, 0, 1]]), seen[loose][:, [2, 3, 2, 3]])
        areas = np.where(loose, areas / 10, areas)
    width, height = seen[:, 2] - seen[:, 0], seen[:, 3] - seen[:, 1]
    short = np.minimum(width, height)
    long = np.maximum(width, height)
    keep = (short > TINY_SIDE) & (long < _WIDEST_ASPECT * short) & (width * height > _LEAST_VISIBLE * areas)
    return Sample(sample.image, seen, sample.classes, sample.outlines).select(keep)


def perspective(picture: Canvas, step: Perspective, shape: Shape, rng: np.random.Generator) -> Sample:
    """A random view of the picture's middle, of size `shape`. Objects that are hardly left in view are dropped."""
    (height, width) = shape
    middle = (picture.shape[1] / 2, picture.shape[0] / 2)
    tilt_x, tilt_y, angle, zoom, shear_x, shear_y, move_x, move_y = rng.uniform(-1, 1, 8).tolist()
    zoom = 1 + zoom * step.scale
    x, y = width * (0.5 + move_x * step.translate), height * (0.5 + move_y * step.translate)
    if not (step.degrees or step.shear or step.perspective):
        sample, seen = picture.view(zoom, (x - middle[0] * zoom, y - middle[1] * zoom), shape)
        cut = (seen != sample.boxes).any(axis=1) & (boxes.area(seen) > 0)
        return _in_view(sample, seen, cut, boxes.area(sample.boxes))
    cosine, sine = (zoom * part(math.radians(angle * step.degrees)) for part in (math.cos, math.sin))
    shear_x, shear_y = (math.tan(math.radians(amount * step.shear)) for amount in (shear_x, shear_y))
    matrix = (
        _shift(x, y)
        @ np.array([[1, shear_x, 0], [shear_y, 1, 0], [0, 0, 1]])
        @ np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])
        @ np.array([[1, 0, 0], [0, 1, 0], [tilt_x * step.perspective, tilt_y * step.perspective, 1]])
        @ _shift(-middle[0], -middle[1])
    )
    source = picture.flat()
    sample = _warp(source, matrix, shape)
    seen = boxes.clip(sample.boxes, width, height)
    return _in_view(sample, seen, boxes.area(seen) > 0, boxes.area(source.boxes) * zoom**2)
