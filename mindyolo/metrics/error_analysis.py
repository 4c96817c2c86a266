"""Error analysis at an IoU of 0.5: precision-recall and F1 curves, the best threshold, and the confusion matrix."""

from dataclasses import dataclass

import numpy as np

from mindyolo.metrics.coco_eval import precisions
from mindyolo.metrics.matching import FALSE_POSITIVE, TRUE_POSITIVE, GroundTruth, Matches
from mindyolo.structures import boxes

THRESHOLDS = np.arange(1, 1000) / 1000
_IOU = 0.5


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
    kept: Matches
    """The detections that reach it."""
    verdicts: np.ndarray
    """For each of those."""
    confusion: np.ndarray
    """Counts by true class, then predicted class. The last row and column stand for no box."""
    false: np.ndarray
    """For each image, its false positives."""
    missed: np.ndarray
    """For each image, its false negatives."""


def _confusion(truth: GroundTruth, kept: Matches, verdicts: np.ndarray, classes: int) -> np.ndarray:
    """True positives lie on the diagonal. A false one is a confusion if it lies on a missed box of another class."""
    no_box = classes
    table = np.zeros((classes + 1, classes + 1), np.int64)
    np.add.at(table, (truth.classes[~truth.ignored], no_box), 1)
    images, firsts = np.unique(kept.images, return_index=True)
    spans = np.searchsorted(truth.images, np.stack([images, images + 1], axis=1))
    for own, (start, end) in zip(np.split(np.arange(len(verdicts)), firsts[1:]), spans, strict=False):
        rows = start + np.flatnonzero(~truth.ignored[start:end])
        own = own[np.lexsort((-kept.scores[own], verdicts[own] != TRUE_POSITIVE))]
        free = np.ones(len(rows), bool)
        for detection, overlaps in zip(own, boxes.iou(kept.boxes[own], truth.boxes[rows]), strict=True):
            predicted = kept.classes[detection]
            same_class = truth.classes[rows] == predicted
            is_false = verdicts[detection] == FALSE_POSITIVE
            if verdicts[detection] == TRUE_POSITIVE:
                allowed = free & same_class
            else:
                allowed = free & ~same_class & is_false & (overlaps >= _IOU)
            if allowed.any():
                best = np.where(allowed, overlaps, -1).argmax()
                free[best] = False
                table[truth.classes[rows[best]], predicted] += 1
                table[truth.classes[rows[best]], no_box] -= 1
            elif is_false:
                table[no_box, predicted] += 1
    return table


def _f1_curve(scores: np.ndarray, verdicts: np.ndarray, count: int) -> np.ndarray:
    """Of one class, from its detections, best first, and its number of objects."""
    above = np.searchsorted(-scores, -THRESHOLDS, "right")
    true = np.append(0, np.cumsum(verdicts == TRUE_POSITIVE))[above]
    false = np.append(0, np.cumsum(verdicts == FALSE_POSITIVE))[above]
    return 2 * true / (true + false + count)


def analyse_errors(truth: GroundTruth, matches: Matches, images: int, classes: int) -> ErrorAnalysis:
    verdicts = matches.verdicts[:, 0, 0]
    counts = np.bincount(truth.classes[~truth.ignored], minlength=classes)
    labelled = np.flatnonzero(counts)
    by_class = matches.by_class(classes)
    precision = np.array([precisions(verdicts[by_class[n]], counts[n]) for n in labelled])
    f1 = np.array([_f1_curve(matches.scores[by_class[n]], verdicts[by_class[n]], counts[n]) for n in labelled])
    mean = f1.mean(axis=0)
    best = np.flatnonzero(mean == mean.max())
    threshold = float(THRESHOLDS[best[len(best) // 2]])

    reaches = matches.scores >= threshold
    kept = matches[reaches]
    verdicts = verdicts[reaches]
    true = np.bincount(kept.images[verdicts == TRUE_POSITIVE], minlength=images)
    return ErrorAnalysis(
        classes=labelled,
        precision=precision,
        f1=f1,
        threshold=threshold,
        kept=kept,
        verdicts=verdicts,
        confusion=_confusion(truth, kept, verdicts, classes),
        false=np.bincount(kept.images[verdicts == FALSE_POSITIVE], minlength=images),
        missed=np.bincount(truth.images[~truth.ignored], minlength=images) - true,
    )
