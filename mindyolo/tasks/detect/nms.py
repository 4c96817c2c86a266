"""Non-maximum suppression (NMS): from one image's decoded output to its detections.

The work is limited by counts, never by time, so a score does not depend on the machine's speed.
"""

from collections.abc import Callable

import numpy as np

from mindyolo.structures import boxes
from mindyolo.structures.instances import Instances

MAX_CANDIDATES = 30_000
MAX_DETECTIONS = 300
_BLOCK = 256
_LARGEST_SIDE = 1e6  # pixels; an untrained head can give sizes whose areas would overflow
Overlap = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""The (n, m) overlaps of two arrays of shapes."""


def nms(
    shapes: np.ndarray, classes: np.ndarray, threshold: float, limit: int, overlap: Overlap = boxes.iou
) -> np.ndarray:
    """Greedy NMS within each class, over shapes sorted best first. Returns the indices of the first `limit` survivors.

    They are taken a block at a time, so those behind the last survivor are never looked at.
    """

    def suppresses(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (overlap(shapes[first], shapes[second]) > threshold) & (classes[first, None] == classes[second])

    kept = np.zeros(0, np.int64)
    for start in range(0, len(shapes), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(shapes)))
        block = block[~suppresses(block, kept).any(axis=1)]
        beats = np.triu(suppresses(block, block), 1)
        alive = np.ones(len(block), bool)
        for row in np.flatnonzero(beats.any(axis=1)):
            if alive[row]:
                alive &= ~beats[row]
        kept = np.concatenate([kept, block[alive]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def _best_first(scores: np.ndarray) -> np.ndarray:
    order = np.arange(len(scores))
    if len(scores) > MAX_CANDIDATES:
        order = np.flatnonzero(scores >= np.partition(scores, -MAX_CANDIDATES)[-MAX_CANDIDATES])
    return order[np.argsort(-scores[order], kind="stable")][:MAX_CANDIDATES]


def detect(
    output: np.ndarray, conf_thres: float, iou_thres: float | None, objectness: bool = True
) -> tuple[Instances, np.ndarray]:
    """The detections, best first, and the row of `output` that each came from. An `iou_thres` of None skips NMS.

    `output` has a row for each box: centre, size, `objectness` and class scores. A box may be found as several classes.
    """
    confidence = output[:, 4] if objectness else output[:, 4:].max(axis=1)
    candidates = np.flatnonzero(confidence > conf_thres)
    candidates = candidates[np.isfinite(output[candidates]).all(axis=1)]
    output = output[candidates]
    table = output[:, 5:] * output[:, 4:5] if objectness else output[:, 4:]
    rows, classes = np.nonzero(table > conf_thres)
    scores = table[rows, classes]
    order = _best_first(scores)
    rows = rows[order]
    corners = boxes.to_corners(np.minimum(output[rows, :4], _LARGEST_SIDE))
    found = Instances(corners.astype(np.float32), classes[order], scores=scores[order].astype(np.float32))
    kept = slice(MAX_DETECTIONS) if iou_thres is None else nms(corners, found.classes, iou_thres, MAX_DETECTIONS)
    return found[kept], candidates[rows[kept]]
