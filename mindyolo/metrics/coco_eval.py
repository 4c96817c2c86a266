"""The 12 COCO figures and a score per class, from arrays. The rules are pycocotools', applied to all images at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mindyolo.structures import boxes

FIGURES = (
    *("map", "map50", "map75", "map_small", "map_medium", "map_large"),
    *("mar1", "mar10", "mar100", "mar_small", "mar_medium", "mar_large"),
)
_OVERLAPS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
_SIZES = np.array([(0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10)])  # any, small, medium, large
_KEPT = (1, 10, 100)  # detections of a class in an image
_PAIRS_AT_ONCE = 1 << 20
WRONG, RIGHT, NEITHER = range(3)


@dataclass(frozen=True)
class GroundTruth:
    """A row per labelled box."""

    images: np.ndarray
    boxes: np.ndarray
    classes: np.ndarray
    areas: np.ndarray
    """Decides whether an object is small, medium or large."""
    ignored: np.ndarray
    """Regions where a detection is neither right nor wrong."""


def _outside(areas: np.ndarray) -> np.ndarray:
    """(n, sizes) whether each area lies outside each range."""
    return (areas[:, None] < _SIZES[:, 0]) | (areas[:, None] > _SIZES[:, 1])


def _close_pairs(
    truth: GroundTruth, truth_groups: np.ndarray, corners: np.ndarray, groups: np.ndarray
) -> list[np.ndarray]:
    """The detection, labelled box and overlap of each pair of one image and class that overlaps enough to match."""
    order = np.argsort(truth_groups, kind="stable")
    first = np.searchsorted(truth_groups[order], groups)
    counts = np.searchsorted(truth_groups[order], groups, "right") - first
    cuts = np.searchsorted(counts.cumsum(), np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    parts = []
    for some in np.split(np.arange(len(groups)), cuts):
        found = some.repeat(counts[some])
        labelled = order[first[found] + np.arange(len(found)) - np.searchsorted(found, found)]
        own = corners[found]
        other = truth.boxes[labelled].astype(np.float64)
        shared = boxes.area(np.hstack([np.maximum(own[:, :2], other[:, :2]), np.minimum(own[:, 2:], other[:, 2:])]))
        union = np.where(truth.ignored[labelled], boxes.area(own), boxes.area(own) + boxes.area(other) - shared)
        overlap = shared / np.maximum(union, 1e-300)
        parts.append([column[overlap >= _OVERLAPS[0]] for column in (found, labelled, overlap)])
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _match(pairs: list[np.ndarray], ranks: np.ndarray, truth: GroundTruth, verdicts: np.ndarray) -> None:
    """Give each detection, best first, the free box that it overlaps most, and a counted box before an ignored one.

    Detections of one rank belong to different images or classes, so they all choose at once.
    """
    order = np.lexsort((pairs[1], pairs[2], pairs[0], ranks[pairs[0]]))
    found, labelled, overlap = (column[order] for column in pairs)
    counted = ~(truth.ignored[:, None] | _outside(truth.areas))
    free = np.ones((len(counted), len(_SIZES), len(_OVERLAPS)), bool)
    for turn in np.split(np.arange(len(found)), np.flatnonzero(np.diff(ranks[found])) + 1) if len(found) else ():
        box = labelled[turn]
        count = len(turn)
        choosers, firsts, owners = np.unique(found[turn], return_index=True, return_inverse=True)
        liking = (np.arange(1, count + 1)[:, None] + count * counted[box]).astype(np.int32)
        liking = liking[..., None] * (free[box] & (overlap[turn, None, None] >= _OVERLAPS))
        best = np.maximum.reduceat(liking, firsts)
        verdicts[choosers] = np.where(best > count, RIGHT, np.where(best > 0, NEITHER, verdicts[choosers]))
        free[box] &= (liking != best[owners]) | (liking == 0) | truth.ignored[box, None, None]


def precisions(verdicts: np.ndarray, count: int) -> np.ndarray:
    """At each of `RECALLS`, from one class's verdicts, best score first, and its number of boxes."""
    places = np.flatnonzero(verdicts[verdicts != NEITHER] == RIGHT) + 1
    right = np.arange(1, len(places) + 1)
    envelope = np.append(np.maximum.accumulate((right / places)[::-1])[::-1], 0)
    return envelope[np.searchsorted(right / count, RECALLS)]


def _mean(values: np.ndarray) -> float | None:
    return float(values[values >= 0].mean()) if (values >= 0).any() else None


def judge(truth: GroundTruth, detections: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The detections that count, each one's rank in its image and class, and its (sizes, overlaps) verdicts."""
    found = detections.astype(np.float64)
    groups = found[:, 0].astype(np.int64) * classes + found[:, 6].astype(np.int64)
    order = np.lexsort((-found[:, 5], groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    order = order[ranks < _KEPT[-1]]
    ranks = ranks[ranks < _KEPT[-1]]
    found = found[order]
    groups = groups[order]

    unmatched = np.where(_outside(boxes.area(found[:, 1:5])), NEITHER, WRONG).astype(np.uint8)
    verdicts = unmatched[..., None].repeat(len(_OVERLAPS), axis=2)  # (detections, sizes, overlaps)
    truth_groups = truth.images.astype(np.int64) * classes + truth.classes
    _match(_close_pairs(truth, truth_groups, found[:, 1:5], groups), ranks, truth, verdicts)
    return found, ranks, verdicts


def score(truth: GroundTruth, detections: np.ndarray, images: Sequence[int], names: Sequence[str]) -> dict[str, Any]:
    """Score `detections`, (n, 7) image, x1, y1, x2, y2, score, class, on `images`, which hold all of `truth`.

    A figure with no labelled box behind it is None.
    """
    found, ranks, verdicts = judge(truth, detections, len(names))
    counts = np.zeros((len(names), len(_SIZES)), np.int64)
    np.add.at(counts, truth.classes[~truth.ignored], ~_outside(truth.areas[~truth.ignored]))
    precision = np.full((*counts.shape, len(_OVERLAPS)), -1.0)
    recall = np.full((*counts.shape, len(_KEPT), len(_OVERLAPS)), -1.0)
    order = np.lexsort((-found[:, 5], found[:, 6]))
    by_class = np.split(order, np.searchsorted(found[order, 6], np.arange(1, len(names))))
    for number, size in zip(*counts.nonzero(), strict=True):
        own = by_class[number]
        count = counts[number, size]
        rows = np.ascontiguousarray(verdicts[own, size].T)
        precision[number, size] = [precisions(row, count).mean() for row in rows]
        recall[number, size] = [np.count_nonzero((rows == RIGHT) & (ranks[own] < kept), 1) / count for kept in _KEPT]

    classes = {
        name: {
            "boxes": int(counts[number, 0]),
            "map": _mean(precision[number, 0]),
            "map50": _mean(precision[number, 0, :1]),
            "map75": _mean(precision[number, 0, 5:6]),
            "mar100": _mean(recall[number, 0, -1]),
        }
        for number, name in enumerate(names)
    }
    tables = [precision[:, 0], precision[:, 0, 0], precision[:, 0, 5], *(precision[:, size] for size in (1, 2, 3))]
    tables += [*(recall[:, 0, kept] for kept in range(3)), *(recall[:, size, -1] for size in (1, 2, 3))]
    figures = dict(zip(FIGURES, map(_mean, tables), strict=True))
    return {**figures, "images": len(images), "boxes": int(counts[:, 0].sum()), "classes": classes}
