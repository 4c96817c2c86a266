"""Finds the images that hold more objects than can be scored, so that even perfect detections would miss some."""

import math
from collections.abc import Mapping

import numpy as np

from mindyolo.metrics.matching import GroundTruth


def capped(truth: GroundTruth, per_image: int, per_class: int) -> dict[str, int] | None:
    """The number of such `images`, and the `most_objects` in one. None if the limits cost nothing."""
    images = truth.images[~truth.ignored].astype(np.int64)
    groups, group_sizes = np.unique(images << 32 | truth.classes[~truth.ignored], return_counts=True)
    objects = np.bincount(images)
    over = objects > per_image
    over[groups[group_sizes > per_class] >> 32] = True
    return {"images": int(over.sum()), "most_objects": int(objects.max())} if over.any() else None


def lifting_flag(cap: Mapping[str, int]) -> str:
    """It allows twice the objects, since some detections are false."""
    return f"--max_det {math.ceil(2 * cap['most_objects'] / 100) * 100}"


def cap_warning(split: str, cap: Mapping[str, int]) -> str:
    images = "1 image holds" if cap["images"] == 1 else f"{cap['images']:,} images hold"
    return (
        f"The scores on {split} are capped: {images} more objects than are scored (up to {cap['most_objects']:,}), "
        f"so even perfect detections would score below 1. Pass {lifting_flag(cap)} to score them all."
    )
