"""From one image's decoded output to its detections. Work is capped by counts, never by time."""

import numpy as np

from mindyolo.structures import boxes

MOST_CANDIDATES = 30_000
MOST_DETECTIONS = 300
_BLOCK = 256
_LARGEST_SIDE = 1e6  # pixels; an untrained head can give sizes whose areas would overflow


def suppress(corners: np.ndarray, classes: np.ndarray, threshold: float, limit: int) -> np.ndarray:
    """Greedy NMS within each class over boxes sorted best first; returns the first `limit` survivors' indices.

    Boxes are taken a block at a time, so those behind the last survivor are never looked at.
    """
    kept = np.zeros(0, np.int64)
    for start in range(0, len(corners), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(corners)))
        beaten = (boxes.iou(corners[block], corners[kept]) > threshold) & (classes[block, None] == classes[kept])
        block = block[~beaten.any(axis=1)]
        beats = (boxes.iou(corners[block], corners[block]) > threshold) & (classes[block, None] == classes[block])
        beats = np.triu(beats, 1)
        alive = np.ones(len(block), bool)
        for row in np.flatnonzero(beats.any(axis=1)):
            if alive[row]:
                alive &= ~beats[row]
        kept = np.concatenate([kept, block[alive]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def detect(output: np.ndarray, conf_thres: float, iou_thres: float | None, objectness: bool = True) -> np.ndarray:
    """(detections, 6) x1, y1, x2, y2, score, class, best first. An `iou_thres` of None suppresses nothing.

    `output` has a row for each box: centre, size, `objectness` and class scores. A box may be found as several classes.
    """
    output = output[(output[:, 4] if objectness else output[:, 4:].max(axis=1)) > conf_thres]
    output = output[np.isfinite(output).all(axis=1)]
    table = output[:, 5:] * output[:, 4:5] if objectness else output[:, 4:]
    rows, classes = np.nonzero(table > conf_thres)
    scores = table[rows, classes]
    order = np.arange(len(scores))
    if len(scores) > MOST_CANDIDATES:
        order = np.flatnonzero(scores >= np.partition(scores, -MOST_CANDIDATES)[-MOST_CANDIDATES])
    order = order[np.argsort(-scores[order], kind="stable")][:MOST_CANDIDATES]
    corners = boxes.to_corners(np.minimum(output[rows[order], :4], _LARGEST_SIDE))
    scores = scores[order]
    classes = classes[order]
    kept = slice(MOST_DETECTIONS) if iou_thres is None else suppress(corners, classes, iou_thres, MOST_DETECTIONS)
    return np.column_stack([corners[kept], scores[kept], classes[kept]]).astype(np.float32)
