"""Steps that paste outlined objects into a sample."""

from dataclasses import replace

import cv2
import numpy as np

from mindyolo.config.transforms import CopyPaste
from mindyolo.data.transforms.geometry import flip
from mindyolo.data.transforms.sample import Sample, join
from mindyolo.structures import boxes

_MOST_COVERED = 0.3
_PASTED_SIDES = (1 / 16, 3 / 4)  # of the image's short side
_SMALLEST_PASTE = 10  # pixels


def _covered(pasted: np.ndarray, sample: Sample) -> np.ndarray:
    """For each box of `pasted`, the largest share that it hides of one of the sample's."""
    shares = boxes.intersection(pasted, sample.boxes) / np.maximum(boxes.area(sample.boxes), 1e-9)
    return shares.max(axis=1, initial=0)


def _laid_over(sample: Sample, pasted: Sample) -> Sample:
    """`sample` with the pixels and objects within the outlines of `pasted`, an image of the same size."""
    mask = np.zeros(sample.image.shape[:2], np.uint8)
    for ring in pasted.outlines.rings():  # one at a time, or overlapping rings would cancel out
        cv2.fillPoly(mask, [np.round(ring - 0.5).astype(np.int32)], 1)
    return join(cv2.copyTo(pasted.image, mask, sample.image.copy()), [sample, pasted])


def copy_paste(sample: Sample, step: CopyPaste, rng: np.random.Generator) -> Sample:
    """Paste the mirror images of a share of the outlined objects, where they hide little of any other."""
    outlined = sample.outlines.outlined(len(sample.boxes))
    if not outlined.any():
        return sample
    mirror = flip(sample, horizontal=True)
    covered = _covered(mirror.boxes, sample)
    if step.sorted:  # the share is taken from the objects that have room, the freest first
        free = np.flatnonzero(outlined & (covered < _MOST_COVERED))
        picked = free[np.argsort(covered[free], kind="stable")][: round(step.prob * len(free))]
    else:
        picked = rng.permutation(np.flatnonzero(outlined))[: round(step.prob * outlined.sum())]
    pasted = mirror.select(np.isin(np.arange(len(covered)), picked) & (covered < _MOST_COVERED))
    return _laid_over(sample, pasted) if len(pasted.boxes) else sample


def paste_in(sample: Sample, donor: Sample, rng: np.random.Generator) -> Sample:
    """Paste one of the donor's outlined objects at a random size and place, unless it would hide much of another."""
    outlined = np.flatnonzero(donor.outlines.outlined(len(donor.boxes)))
    if not len(outlined):
        return sample
    donor = donor.select(np.arange(len(donor.boxes)) == rng.choice(outlined))
    (height, width) = sample.image.shape[:2]
    sides = donor.boxes[0, 2:] - donor.boxes[0, :2]
    zoom = np.exp(rng.uniform(*np.log(_PASTED_SIDES))) * min(height, width) / sides.max()
    shift = rng.uniform(0, (width, height) - sides * zoom) - donor.boxes[0, :2] * zoom
    pasted = donor.placed(donor.image, (zoom, zoom), shift)
    if sides.min() * zoom < _SMALLEST_PASTE or _covered(pasted.boxes, sample)[0] >= _MOST_COVERED:
        return sample
    matrix = np.column_stack([np.eye(2) * zoom, shift + (zoom - 1) / 2])  # OpenCV measures from a pixel's centre
    image = cv2.warpAffine(donor.image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    return _laid_over(sample, replace(pasted, image=image, boxes=boxes.clip(pasted.boxes, width, height)))
