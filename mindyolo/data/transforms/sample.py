"""One image with its objects, and how it is resized and letterboxed."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from mindyolo.data.datasets import Split
from mindyolo.structures.polygons import NO_POLYGONS, Polygons

Shape = tuple[int, int]  # height, width
Colour = int | tuple[int, int, int]
GREY = 114
_NO_BOXES = np.zeros((0, 4), np.float32)
_NO_CLASSES = np.zeros(0, np.int32)


@dataclass(frozen=True)
class Sample:
    """Steps return new samples and never write into the arrays of the one they were given."""

    image: np.ndarray
    """(height, width, 3) uint8 BGR."""
    boxes: np.ndarray
    """(objects, 4) float32 xyxy pixels."""
    classes: np.ndarray
    """(objects,) int32."""
    outlines: Polygons

    def placed(self, image: np.ndarray, scale: Sequence[float] = (1, 1), shift: Sequence[float] = (0, 0)) -> "Sample":
        """These objects on `image`, where each point (x, y) has moved to (x, y) * scale + shift."""
        factor = np.asarray(scale, np.float32)
        offset = np.asarray(shift, np.float32)
        corners = self.boxes.reshape(-1, 2, 2) * factor + offset
        boxes = np.sort(corners, axis=1).reshape(-1, 4)
        return Sample(image, boxes, self.classes, self.outlines.at(self.outlines.points * factor + offset))

    def select(self, keep: np.ndarray) -> "Sample":
        return Sample(self.image, self.boxes[keep], self.classes[keep], self.outlines.select(keep))

    def with_image(self, image: np.ndarray) -> "Sample":
        return Sample(image, self.boxes, self.classes, self.outlines)


def join(image: np.ndarray, parts: Sequence[Sample]) -> Sample:
    """The objects of all `parts`, on `image`."""
    return Sample(
        image,
        np.concatenate([_NO_BOXES, *(part.boxes for part in parts)]),
        np.concatenate([_NO_CLASSES, *(part.classes for part in parts)]),
        Polygons.join([part.outlines for part in parts], [len(part.boxes) for part in parts]),
    )


def fitted(shape: Sequence[int], room: Shape) -> Shape:
    """The largest size of the same aspect that fits `room`, rounded down."""
    height, width = shape[:2]
    if height * room[1] >= width * room[0]:
        return room[0], max(width * room[0] // height, 1)
    return max(height * room[1] // width, 1), room[1]


def resize(sample: Sample, shape: Shape, smooth: bool = False) -> Sample:
    (old_height, old_width) = sample.image.shape[:2]
    (height, width) = shape
    if (height, width) == (old_height, old_width):
        return sample
    interpolation = cv2.INTER_AREA if smooth and width < old_width else cv2.INTER_LINEAR
    image = cv2.resize(sample.image, (width, height), interpolation=interpolation)
    return sample.placed(image, scale=(width / old_width, height / old_height))


def unlabelled(image: np.ndarray) -> Sample:
    return Sample(image, _NO_BOXES, _NO_CLASSES, NO_POLYGONS)


def labelled(image: np.ndarray, split: Split, index: int) -> Sample:
    """`image`, which is image `index` at any size, with its objects. Crowd regions are not objects."""
    rows = slice(*split.starts[index : index + 2].tolist())
    (width, height) = split.sizes[index].tolist()
    outlines = Polygons.from_rings(*split.rings(index)) if split.has_polygons else NO_POLYGONS
    sample = Sample(image, split.boxes[rows], split.classes[rows], outlines)
    if split.crowd[rows].any():
        sample = sample.select(~split.crowd[rows])
    if image.shape[:2] == (height, width):
        return sample
    return sample.placed(image, scale=(image.shape[1] / width, image.shape[0] / height))


def margins(shape: Sequence[int], room: Shape) -> tuple[int, int]:
    """The left and top padding that centres an image of `shape` in `room`."""
    return (room[1] - shape[1]) // 2, (room[0] - shape[0]) // 2


def letterbox(sample: Sample, room: Shape, colour: Colour = GREY, enlarge: bool = False) -> Sample:
    """Centre the image in `room`, shrinking it if it does not fit."""
    if enlarge or sample.image.shape[0] > room[0] or sample.image.shape[1] > room[1]:
        sample = resize(sample, fitted(sample.image.shape, room))
    height, width = sample.image.shape[:2]
    if (height, width) == room:
        return sample
    left, top = margins((height, width), room)
    fill = (colour,) * 3 if isinstance(colour, int) else colour
    sides = (top, room[0] - height - top, left, room[1] - width - left)
    return sample.placed(cv2.copyMakeBorder(sample.image, *sides, cv2.BORDER_CONSTANT, value=fill), shift=(left, top))
