"""Where a detector errs, at an overlap of 0.5: its curves, its best threshold, its confusions and its worst images."""

from dataclasses import dataclass

import numpy as np

from mindyolo.metrics.coco_eval import RIGHT, WRONG, GroundTruth, judge, precisions
from mindyolo.structures import boxes

THRESHOLDS = np.arange(1, 1000) / 1000
_OVERLAP = 0.5


@dataclass(frozen=True)
class ErrorAnalysis:
    classes: np.ndarray
    """The classes that have a labelled box. The curves have a row for each."""
    precision: np.ndarray
    """At each of COCO's 101 recalls. A row's mean is its class's mAP50."""
    f1: np.ndarray
    """At each of `THRESHOLDS`."""
    threshold: float
    """Where the mean F1 is highest. The rest is counted at this score."""
    kept: np.ndarray
    """(n, 7) the detections that reach it."""
    verdicts: np.ndarray
    """For each of those."""
    confusion: np.ndarray
    """Counts by true class, then found class. The last row and column stand for no box."""
    false: np.ndarray
    """For each image, its wrong detections."""
    missed: np.ndarray


def _confusion(truth: GroundTruth, kept: np.ndarray, verdicts: np.ndarray, classes: int) -> np.ndarray:
    """Right detections lie on the diagonal. A wrong one is a confusion if it lies on a missed box of another class."""
    table = np.zeros((classes + 1, classes + 1), np.int64)
    np.add.at(table, (truth.classes[~truth.ignored], classes), 1)
    order = np.argsort(truth.images, kind="stable")
    images, firsts = np.unique(kept[:, 0], return_index=True)
    spans = np.searchsorted(truth.images[order], np.stack([images, images + 1], axis=1))
    for own, (start, end) in zip(np.split(np.arange(len(kept)), firsts[1:]), spans, strict=False):
        rows = order[start:end][~truth.ignored[order[start:end]]]
        own = own[np.lexsort((-kept[own, 5], verdicts[own] != RIGHT))]
        free = np.ones(len(rows), bool)
        for detection, overlaps in zip(own, boxes.iou(kept[own, 1:5], truth.boxes[rows]), strict=True):
            found = int(kept[detection, 6])
            verdict = verdicts[detection]
            allowed = free & ((truth.classes[rows] == found) == (verdict == RIGHT))
            allowed &= (verdict == RIGHT) | ((verdict == WRONG) & (overlaps >= _OVERLAP))
            if allowed.any():
                free[best := np.where(allowed, overlaps, -1).argmax()] = False
                table[truth.classes[rows[best]], [found, classes]] += (1, -1)
            elif verdict == WRONG:
                table[classes, found] += 1
    return table


def analyse_errors(truth: GroundTruth, detections: np.ndarray, images: int, classes: int) -> ErrorAnalysis:
    found, _, verdicts = judge(truth, detections, classes)
    verdicts = verdicts[:, 0, 0]
    counts = np.bincount(truth.classes[~truth.ignored], minlength=classes)
    order = np.lexsort((-found[:, 5], found[:, 6]))
    by_class = np.split(order, np.searchsorted(found[order, 6], np.arange(1, classes)))
    precision = []
    f1 = []
    for number in np.flatnonzero(counts):
        own = by_class[number]
        above = np.searchsorted(-found[own, 5], -THRESHOLDS, "right")
        right, wrong = (np.append(0, np.cumsum(verdicts[own] == kind))[above] for kind in (RIGHT, WRONG))
        precision.append(precisions(verdicts[own], counts[number]))
        f1.append(2 * right / (right + wrong + counts[number]))
    mean = np.mean(f1, axis=0)
    best = np.flatnonzero(mean == mean.max())
    threshold = float(THRESHOLDS[best[len(best) // 2]])
    kept = found[found[:, 5] >= threshold]
    verdicts = verdicts[found[:, 5] >= threshold]
    right, false = (np.bincount(kept[verdicts == kind, 0].astype(int), minlength=images) for kind in (RIGHT, WRONG))
    missed = np.bincount(truth.images[~truth.ignored], minlength=images) - right
    confusion = _confusion(truth, kept, verdicts, classes)
    curves = np.array(precision), np.array(f1)
    return ErrorAnalysis(np.flatnonzero(counts), *curves, threshold, kept, verdicts, confusion, false, missed)
