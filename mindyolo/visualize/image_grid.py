"""Grids of a run's images: a batch as the network gets it, and predictions beside the ground truth."""

from collections.abc import Iterable

import numpy as np

from mindyolo.data.collate import BatchMaker
from mindyolo.data.datasets import Split
from mindyolo.data.sampler import BatchPlan
from mindyolo.metrics.error_analysis import ErrorAnalysis
from mindyolo.metrics.matching import FALSE_POSITIVE
from mindyolo.visualize.annotator import ALARM, Annotator, DrawnBox, drawn_boxes, ground_truth_boxes, image_of, sheet_of

_SAMPLES = 16
_PAIRS = 8


def batch(annotator: Annotator, maker: BatchMaker, plan: BatchPlan) -> bytes:
    """A sample follows from its plan alone, so these are the very images that were trained on."""
    tiles = []
    for slot in range(min(plan.batch_shape[0], _SAMPLES)):
        sample, _ = maker.sample(plan, slot)
        boxes = drawn_boxes(sample.instances)
        tiles.append(annotator.tile(sample.image, boxes, "1 box" if len(boxes) == 1 else f"{len(boxes)} boxes"))
    return sheet_of(tiles)


def _predictions(errors: ErrorAnalysis, image: int) -> list[DrawnBox]:
    """Best first, with the false positives in red."""
    kept = errors.kept
    own = np.flatnonzero(kept.images == image)
    boxes = []
    for row in own[np.argsort(-kept.scores[own], kind="stable")]:
        colour = ALARM if errors.verdicts[row] == FALSE_POSITIVE else None
        boxes.append(
            DrawnBox(kept.boxes[row].tolist(), int(kept.classes[row]), f"{kept.scores[row]:.2f}", colour=colour)
        )
    return boxes


def _pairs(annotator: Annotator, split: Split, errors: ErrorAnalysis, images: Iterable[int]) -> bytes:
    tiles = []
    for image in images:
        pixels, name = image_of(split, image)
        caption = f"predicted: {errors.false[image]} wrong (red), {errors.missed[image]} missed"
        tiles.append(annotator.tile(pixels, ground_truth_boxes(split, image), f"ground truth: {name}"))
        tiles.append(annotator.tile(pixels, _predictions(errors, image), caption))
    return sheet_of(tiles)


def typical(annotator: Annotator, split: Split, errors: ErrorAnalysis) -> bytes:
    count = len(errors.false)
    return _pairs(annotator, split, errors, np.linspace(0, count - 1, min(count, _PAIRS)).round().astype(int).tolist())


def worst(annotator: Annotator, split: Split, errors: ErrorAnalysis) -> bytes:
    """Empty if no image has a mistake."""
    counts = errors.false + errors.missed
    most_first = np.argsort(-counts, kind="stable")[:_PAIRS].tolist()
    return _pairs(annotator, split, errors, [image for image in most_first if counts[image]])
