"""Sheets of a run's images: a batch as the network gets it, and predictions beside the truth."""

from collections.abc import Iterable

import numpy as np

from mindyolo.data.collate import BatchMaker
from mindyolo.data.datasets import Split
from mindyolo.data.sampler import BatchPlan
from mindyolo.metrics.coco_eval import WRONG
from mindyolo.metrics.error_analysis import ErrorAnalysis
from mindyolo.visualize.annotator import ALARM, Annotator, DrawnBox, ground_truth_boxes, image_of, sheet_of

_SAMPLES = 16
_PAIRS = 8


def batch(annotator: Annotator, maker: BatchMaker, plan: BatchPlan) -> bytes:
    """A sample follows from its plan alone, so these are the very images that were trained on."""
    tiles = []
    for slot in range(min(plan.batch_shape[0], _SAMPLES)):
        sample, _ = maker.sample(plan, slot)
        marks = list(map(DrawnBox, sample.boxes.tolist(), sample.classes.tolist()))
        tiles.append(annotator.tile(sample.image, marks, f"{len(marks)} box{'es' * (len(marks) != 1)}"))
    return sheet_of(tiles)


def _pairs(annotator: Annotator, split: Split, mistakes: ErrorAnalysis, images: Iterable[int]) -> bytes:
    tiles = []
    for image in images:
        (pixels, name) = image_of(split, image)
        own = np.flatnonzero(mistakes.kept[:, 0] == image)
        marks = []
        for row in own[np.argsort(-mistakes.kept[own, 5], kind="stable")]:
            _, *corners, score, number = mistakes.kept[row].tolist()
            colour = ALARM if mistakes.verdicts[row] == WRONG else None
            marks.append(DrawnBox(corners, int(number), f"{score:.2f}", colour=colour))
        caption = f"found: {mistakes.false[image]} wrong (red), {mistakes.missed[image]} missed"
        tiles += [
            annotator.tile(pixels, ground_truth_boxes(split, image), f"truth: {name}"),
            annotator.tile(pixels, marks, caption),
        ]
    return sheet_of(tiles)


def typical(annotator: Annotator, split: Split, mistakes: ErrorAnalysis) -> bytes:
    count = len(mistakes.false)
    return _pairs(
        annotator, split, mistakes, np.linspace(0, count - 1, min(count, _PAIRS)).round().astype(int).tolist()
    )


def worst(annotator: Annotator, split: Split, mistakes: ErrorAnalysis) -> bytes:
    """Empty if no image has a mistake."""
    errors = mistakes.false + mistakes.missed
    return _pairs(
        annotator, split, mistakes, [i for i in np.argsort(-errors, kind="stable")[:_PAIRS].tolist() if errors[i]]
    )
