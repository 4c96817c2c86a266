"""One image with its objects, and how it is loaded and letterboxed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from mindyolo.data.augment.outlines import Outlines
from mindyolo.data.dataset import Split
from mindyolo.data.images import read_image
from mindyolo.errors import RunError

Shape = tuple[int, int]  # height, width
Colour = int | tuple[int, int, int]
GREY = 114


@dataclass(frozen=True)
class Sample:
    """Steps return new samples and never write into the arrays of the one they were given."""

    image: np.ndarray
    """(height, width, 3) uint8 BGR."""
    boxes: np.ndarray
    """(objects, 4) float32 xyxy pixels."""
    classes: np.ndarray
    """(objects,) int32."""
    outlines: Outlines

    def placed(self, image: np.ndarray, scale: Sequence[float] = (1, 1), shift: Sequence[float] = (0, 0)) -> "Sample":
        """These objects on `image`, where each point (x, y) has moved to (x, y) * scale + shift."""
        factor, offset = np.asarray(scale, np.float32), np.asarray(shift, np.float32)
        corners = self.boxes.reshape(-1, 2, 2) * factor + offset
        boxes = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
        return Sample(image, boxes, self.classes, self.outlines.at(self.outlines.points * factor + offset))

    def select(self, keep: np.ndarray) -> "Sample":
        return Sample(self.image, self.boxes[keep], self.classes[keep], self.outlines.select(keep))

    def with_image(self, image: np.ndarray) -> "Sample":
        return replace(self, image=image)


def join(image: np.ndarray, parts: Sequence[Sample]) -> Sample:
    """The objects of all `parts`, on `image`."""
    firsts = np.cumsum([0, *(len(part.boxes) for part in parts)])
    return Sample(
        image,
        np.concatenate([part.boxes for part in parts]),
        np.concatenate([part.classes for part in parts]),
        Outlines.join([part.outlines.renumbered(first) for part, first in zip(parts, firsts, strict=False)]),
    )


def _fitted(shape: Sequence[int], room: Shape) -> Shape:
    """The largest size of the same aspect that fits `room`, rounded down."""
    height, width = shape[:2]
    if height * room[1] >= width * room[0]:
        return room[0], max(width * room[0] // height, 1)
    return max(height * room[1] // width, 1), room[1]


def _resize(sample: Sample, room: Shape, smooth: bool = False) -> Sample:
    old_height, old_width = sample.image.shape[:2]
    height, width = _fitted(sample.image.shape, room)
    if (height, width) == (old_height, old_width):
        return sample
    interpolation = cv2.INTER_AREA if smooth and width < old_width else cv2.INTER_LINEAR
    image = cv2.resize(sample.image, (width, height), interpolation=interpolation)
    return sample.placed(image, scale=(width / old_width, height / old_height))


def load(split: Split, index: int, room: Shape, *, training: bool) -> Sample:
    """Image `index`, scaled to fit `room`. Crowd regions are not objects, so they are left out."""
    image = read_image(split.path(index))
    if (image.shape[1], image.shape[0]) != tuple(split.sizes[index]):
        raise RunError(f"{split.path(index)} has changed its size since the dataset was read. Start the command again.")
    rows = np.arange(split.starts[index], split.starts[index + 1])
    rows = rows[~split.crowd[rows]]
    rings = [split.polygons(row) for row in rows] if training and split.has_polygons else []
    sample = Sample(image, np.array(split.boxes[rows]), np.array(split.classes[rows]), Outlines.from_rings(rings))
    return _resize(sample, room, smooth=not training)


def margins(shape: Sequence[int], room: Shape) -> tuple[int, int]:
    """The left and top padding that centres an image of `shape` in `room`."""
    return (room[1] - shape[1]) // 2, (room[0] - shape[0]) // 2


def letterbox(sample: Sample, room: Shape, colour: Colour = GREY, enlarge: bool = False) -> Sample:
    """Centre the image in `room`, shrinking it if it does not fit."""
    if enlarge or sample.image.shape[0] > room[0] or sample.image.shape[1] > room[1]:
        sample = _resize(sample, room)
    height, width = sample.image.shape[:2]
    if (height, width) == room:
        return sample
    left, top = margins((height, width), room)
    fill = (colour,) * 3 if isinstance(colour, int) else colour
    sides = (top, room[0] - height - top, left, room[1] - width - left)
    return sample.placed(cv2.copyMakeBorder(sample.image, *sides, cv2.BORDER_CONSTANT, value=fill), shift=(left, top))
