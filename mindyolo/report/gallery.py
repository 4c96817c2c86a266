"""Sheets of a run's images: a batch as the network gets it, and predictions beside the truth."""

from collections.abc import Iterable

import numpy as np

from mindyolo.data.batches import BatchMaker
from mindyolo.data.dataset import Split
from mindyolo.data.order import BatchPlan
from mindyolo.metrics.coco import WRONG
from mindyolo.metrics.mistakes import Mistakes
from mindyolo.report.drawing import ALARM, Mark, Pen, image_of, sheet_of, true_marks

_SAMPLES, _PAIRS = 16, 8


def batch(pen: Pen, maker: BatchMaker, plan: BatchPlan) -> bytes:
    """A sample follows from its plan alone, so these are the very images that were trained on."""
    tiles = []
    for slot in range(min(plan.batch_shape[0], _SAMPLES)):
        sample, _ = maker.sample(plan, slot)
        marks = list(map(Mark, sample.boxes.tolist(), sample.classes.tolist()))
        tiles.append(pen.tile(sample.image, marks, f"{len(marks)} box{'es' * (len(marks) != 1)}"))
    return sheet_of(tiles)


def _pairs(pen: Pen, split: Split, mistakes: Mistakes, images: Iterable[int]) -> bytes:
    tiles = []
    for image in images:
        (pixels, name), own = image_of(split, image), np.flatnonzero(mistakes.kept[:, 0] == image)
        marks = []
        for row in own[np.argsort(-mistakes.kept[own, 5], kind="stable")]:
            _, *corners, score, number = mistakes.kept[row].tolist()
            colour = ALARM if mistakes.verdicts[row] == WRONG else None
            marks.append(Mark(corners, int(number), f"{score:.2f}", colour=colour))
        caption = f"found: {mistakes.false[image]} wrong (red), {mistakes.missed[image]} missed"
        tiles += [pen.tile(pixels, true_marks(split, image), f"truth: {name}"), pen.tile(pixels, marks, caption)]
    return sheet_of(tiles)


def typical(pen: Pen, split: Split, mistakes: Mistakes) -> bytes:
    count = len(mistakes.false)
    return _pairs(pen, split, mistakes, np.linspace(0, count - 1, min(count, _PAIRS)).round().astype(int).tolist())


def worst(pen: Pen, split: Split, mistakes: Mistakes) -> bytes:
    """Empty if no image has a mistake."""
    errors = mistakes.false + mistakes.missed
    return _pairs(pen, split, mistakes, [i for i in np.argsort(-errors, kind="stable")[:_PAIRS].tolist() if errors[i]])
