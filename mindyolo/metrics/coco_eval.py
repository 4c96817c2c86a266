"""The second half of COCO evaluation: mAP and recall, overall and for each class, from the matches of all ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mindyolo.metrics.matching import (
    AREA_RANGES,
    IGNORED,
    IOU_THRESHOLDS,
    TRUE_POSITIVE,
    GroundTruth,
    Matches,
    outside_ranges,
)

FIGURES = (
    *("map", "map50", "map75", "map_small", "map_medium", "map_large"),
    *("mar1", "mar10", "mar100", "mar_small", "mar_medium", "mar_large"),
)
RECALLS = np.linspace(0, 1, 101)
_DETECTION_LIMITS = {"mar1": 1, "mar10": 10, "mar100": 100, "mar": np.inf}  # per image and class
_ANY_AREA = 0
_AREAS = {"small": 1, "medium": 2, "large": 3}
_IOU_50 = 0
_IOU_75 = 5


def precisions(verdicts: np.ndarray, count: int) -> np.ndarray:
    """At each of `RECALLS`, from one class's verdicts, best score first, and its number of objects."""
    places = np.flatnonzero(verdicts[verdicts != IGNORED] == TRUE_POSITIVE) + 1
    true_positives = np.arange(1, len(places) + 1)
    envelope = np.append(np.maximum.accumulate((true_positives / places)[::-1])[::-1], 0)
    return envelope[np.searchsorted(true_positives / count, RECALLS)]


def _mean(values: np.ndarray) -> float | None:
    """-1 marks a class with no object."""
    return float(values[values >= 0].mean()) if (values >= 0).any() else None


def accumulate(
    truth: GroundTruth, matches: Matches, images: int, names: Sequence[str], max_det: int | None = None
) -> dict[str, Any]:
    """The 12 COCO figures and a score for each class. A figure with no labelled object behind it is None.

    With `max_det`, `mar` is added: the recall with that many detections.
    """
    counts = np.zeros((len(names), len(AREA_RANGES)), np.int64)
    np.add.at(counts, truth.classes[~truth.ignored], ~outside_ranges(truth.areas[~truth.ignored]))
    precision = np.full((*counts.shape, len(IOU_THRESHOLDS)), -1.0)
    recall = np.full((*counts.shape, len(_DETECTION_LIMITS), len(IOU_THRESHOLDS)), -1.0)
    by_class = matches.by_class(len(names))
    for number, area in zip(*counts.nonzero(), strict=True):
        own = by_class[number]
        count = counts[number, area]
        by_threshold = np.ascontiguousarray(matches.verdicts[own, area].T)
        precision[number, area] = [precisions(verdicts, count).mean() for verdicts in by_threshold]
        for column, limit in enumerate(_DETECTION_LIMITS.values()):
            found = (by_threshold == TRUE_POSITIVE) & (matches.places[own] < limit)
            recall[number, area, column] = np.count_nonzero(found, axis=1) / count

    tables = {
        "map": precision[:, _ANY_AREA],
        "map50": precision[:, _ANY_AREA, _IOU_50, None],
        "map75": precision[:, _ANY_AREA, _IOU_75, None],
        **{f"map_{name}": precision[:, area] for name, area in _AREAS.items()},
        **{key: recall[:, _ANY_AREA, column] for column, key in enumerate(_DETECTION_LIMITS)},
        **{f"mar_{name}": recall[:, area, -1] for name, area in _AREAS.items()},
    }
    added = ["mar"] if max_det else []
    classes = {}
    for number, name in enumerate(names):
        figures = {key: _mean(tables[key][number]) for key in ("map", "map50", "map75", "mar100", *added)}
        classes[name] = {"boxes": int(counts[number, _ANY_AREA]), **figures}
    overall: dict[str, Any] = {key: _mean(tables[key]) for key in (*FIGURES, *added)}
    if max_det:
        overall["max_det"] = max_det
    return {**overall, "images": images, "boxes": int(counts[:, _ANY_AREA].sum()), "classes": classes}
