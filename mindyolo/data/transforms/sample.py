"""One image with its objects, and how it is resized and letterboxed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from mindyolo.data.datasets import Split
from mindyolo.structures.instances import NO_INSTANCES, Instances, PointMap, scale_and_shift

Shape = tuple[int, int]  # height, width
Colour = int | tuple[int, int, int]
GREY = 114
LabelReader = Callable[[Split, int], Instances]
"""Gives an image's objects, in the pixels of its file: one for each of its rows in the split."""


@dataclass(frozen=True)
class Sample:
    """Transforms return new samples, and never write into the arrays of the one that they were given."""

    image: np.ndarray
    """(height, width, 3) uint8 BGR."""
    instances: Instances = NO_INSTANCES

    def moved(self, image: np.ndarray, move: PointMap) -> "Sample":
        """These objects on `image`, whose pixels `move` has taken to their places."""
        return Sample(image, self.instances.warp(move))


def load_sample(image: np.ndarray, split: Split, index: int, read_labels: LabelReader) -> Sample:
    """`image`, which is image `index` at any size, with its objects. Crowd regions are not trained on."""
    instances = read_labels(split, index)
    crowd = split.crowd[split.starts[index] : split.starts[index + 1]]
    sample = Sample(image, instances[~crowd] if crowd.any() else instances)
    width, height = split.sizes[index].tolist()
    if image.shape[:2] == (height, width):
        return sample
    return sample.moved(image, scale_and_shift((image.shape[1] / width, image.shape[0] / height)))


def fit_inside(shape: Sequence[int], target: Shape) -> Shape:
    """The largest shape of the same aspect ratio that fits in `target`, rounded down."""
    height, width = shape[:2]
    if height * target[1] >= width * target[0]:
        return target[0], max(width * target[0] // height, 1)
    return max(height * target[1] // width, 1), target[1]


def resize(sample: Sample, shape: Shape, smooth: bool = False) -> Sample:
    old_height, old_width = sample.image.shape[:2]
    height, width = shape
    if (height, width) == (old_height, old_width):
        return sample
    interpolation = cv2.INTER_AREA if smooth and width < old_width else cv2.INTER_LINEAR
    image = cv2.resize(sample.image, (width, height), interpolation=interpolation)
    return sample.moved(image, scale_and_shift((width / old_width, height / old_height)))


def margins(shape: Sequence[int], target: Shape) -> tuple[int, int]:
    """The left and top padding that centres an image of `shape` in `target`."""
    return (target[1] - shape[1]) // 2, (target[0] - shape[0]) // 2


def letterbox(sample: Sample, target: Shape, colour: Colour = GREY, enlarge: bool = False) -> Sample:
    """Centre the image in `target` and pad it. It is shrunk if it does not fit."""
    if enlarge or sample.image.shape[0] > target[0] or sample.image.shape[1] > target[1]:
        sample = resize(sample, fit_inside(sample.image.shape, target))
    height, width = sample.image.shape[:2]
    if (height, width) == target:
        return sample
    left, top = margins((height, width), target)
    bottom = target[0] - height - top
    right = target[1] - width - left
    fill = (colour,) * 3 if isinstance(colour, int) else colour
    padded = cv2.copyMakeBorder(sample.image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=fill)
    return sample.moved(padded, scale_and_shift(shift=(left, top)))
