"""Copy-paste augmentation: objects that have polygons are pasted into a sample."""

import cv2
import numpy as np

from mindyolo.config.transforms import CopyPaste
from mindyolo.data.transforms.geometry import flip
from mindyolo.data.transforms.sample import Sample
from mindyolo.structures import boxes
from mindyolo.structures.instances import Instances, scale_and_shift

_MAX_COVERED = 0.3
_PASTED_SIDES = (1 / 16, 3 / 4)  # of the image's short side
_SMALLEST_PASTE = 10  # pixels


def _covered(pasted: Instances, sample: Sample) -> np.ndarray:
    """For each pasted object, the largest share of one of the sample's boxes that it hides."""
    own = sample.instances.boxes
    shares = boxes.intersection(pasted.boxes, own) / np.maximum(boxes.area(own), 1e-9)
    return shares.max(axis=1, initial=0)


def _paste(sample: Sample, source: np.ndarray, pasted: Instances) -> Sample:
    """`sample` with the `pasted` objects, whose pixels come from `source`, an image of the same size."""
    mask = np.zeros(sample.image.shape[:2], np.uint8)
    for ring in pasted.polygons.rings():  # one at a time, or overlapping rings would cancel out
        cv2.fillPoly(mask, [np.round(ring - 0.5).astype(np.int32)], 1)
    image = cv2.copyTo(source, mask, sample.image.copy())
    return Sample(image, Instances.cat([sample.instances, pasted]))


def copy_paste(sample: Sample, step: CopyPaste, rng: np.random.Generator) -> Sample:
    """Paste the mirror images of a share of the outlined objects, where they hide little of any other."""
    outlined = sample.instances.polygons.outlined(len(sample.instances))
    if not outlined.any():
        return sample
    mirror = flip(sample, horizontal=True)
    covered = _covered(mirror.instances, sample)
    hides_little = covered < _MAX_COVERED
    if step.sorted:  # the share is taken from the objects that hide little, the least first
        free = np.flatnonzero(outlined & hides_little)
        picked = free[np.argsort(covered[free], kind="stable")][: round(step.prob * len(free))]
    else:
        picked = rng.permutation(np.flatnonzero(outlined))[: round(step.prob * outlined.sum())]
    pasted = mirror.instances[np.isin(np.arange(len(covered)), picked) & hides_little]
    return _paste(sample, mirror.image, pasted) if len(pasted) else sample


def paste_in(sample: Sample, donor: Sample, rng: np.random.Generator) -> Sample:
    """Paste one of the donor's outlined objects at a random size and place, unless it would hide much of another."""
    outlined = np.flatnonzero(donor.instances.polygons.outlined(len(donor.instances)))
    if not len(outlined):
        return sample
    chosen = donor.instances[np.array([rng.choice(outlined)])]
    height, width = sample.image.shape[:2]
    corner = chosen.boxes[0, :2]
    sides = chosen.boxes[0, 2:] - corner
    zoom = np.exp(rng.uniform(*np.log(_PASTED_SIDES))) * min(height, width) / sides.max()
    shift = rng.uniform(0, (width, height) - sides * zoom) - corner * zoom
    pasted = chosen.warp(scale_and_shift((zoom, zoom), shift))
    if sides.min() * zoom < _SMALLEST_PASTE or _covered(pasted, sample)[0] >= _MAX_COVERED:
        return sample
    matrix = np.column_stack([np.eye(2) * zoom, shift + (zoom - 1) / 2])  # OpenCV measures from a pixel's centre
    image = cv2.warpAffine(donor.image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    return _paste(sample, image, pasted.clip((0, 0, width, height)))
