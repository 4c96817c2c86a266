"""The 12 COCO figures and a score per class, from arrays."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mindyolo import boxes

FIGURES = (
    *("map", "map50", "map75", "map_small", "map_medium", "map_large"),
    *("mar1", "mar10", "mar100", "mar_small", "mar_medium", "mar_large"),
)


@dataclass(frozen=True)
class Truth:
    """A row per labelled box."""

    images: np.ndarray
    boxes: np.ndarray
    classes: np.ndarray
    areas: np.ndarray
    """Decides whether an object is small, medium or large."""
    ignored: np.ndarray
    """Regions where a detection is neither right nor wrong."""


def _records(images: np.ndarray, corners: np.ndarray, classes: np.ndarray, **columns: np.ndarray) -> COCO:
    corners = corners.astype(np.float64)
    columns |= {
        "id": np.arange(1, len(images) + 1),  # to pycocotools, id 0 means "no match"
        "image_id": images.astype(np.int64),
        "category_id": classes.astype(np.int64),
        "bbox": np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], axis=1),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    coco = COCO()
    coco.dataset = {"annotations": [dict(zip(columns, row, strict=True)) for row in rows], "categories": []}
    coco.createIndex()
    return coco


def _mean(values: np.ndarray) -> float | None:
    return float(values[values >= 0].mean()) if (values >= 0).any() else None


def score(truth: Truth, detections: np.ndarray, images: Sequence[int], names: Sequence[str]) -> dict[str, Any]:
    """Score `detections`, (n, 7) image, x1, y1, x2, y2, score, class, on `images`.

    A figure with no labelled box behind it is None.
    """
    found = detections.astype(np.float64)
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            _records(truth.images, truth.boxes, truth.classes, area=truth.areas, iscrowd=truth.ignored.astype(int)),
            _records(found[:, 0], found[:, 1:5], found[:, 6], area=boxes.area(found[:, 1:5]), score=found[:, 5]),
            "bbox",
        )
        evaluation.params.imgIds, evaluation.params.catIds = list(images), list(range(len(names)))
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    precision = evaluation.eval["precision"][..., 0, -1]  # (overlaps, recalls, classes), at every size, 100 kept
    recall = evaluation.eval["recall"][..., 0, -1]
    counts = np.bincount(truth.classes[~truth.ignored], minlength=len(names))
    classes = {
        name: {
            "boxes": int(counts[number]),
            "map": _mean(precision[..., number]),
            "map50": _mean(precision[0, :, number]),
            "map75": _mean(precision[5, :, number]),
            "mar100": _mean(recall[:, number]),
        }
        for number, name in enumerate(names)
    }
    figures = {
        name: float(value) if value >= 0 else None for name, value in zip(FIGURES, evaluation.stats, strict=True)
    }
    return {**figures, "images": len(images), "boxes": int(counts.sum()), "classes": classes}
