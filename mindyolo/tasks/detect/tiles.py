"""Merges the detections of an image's tiles. Within this file a detection is a row of x1, y1, x2, y2, score, class."""

from collections.abc import Sequence

import numpy as np

from mindyolo.data.tiling import Window
from mindyolo.structures import boxes
from mindyolo.structures.instances import Instances

_SCORE = 4
_CLASS = 5
_SAME = 0.5  # the IoU at which two tiles have found one object
_EDGE = 0.01  # of a tile's side: a box that ends this near to an inner edge may go on beyond it
_PART = 0.7  # the share of a cut box that lies within the whole one


def _one_of_each(rows: np.ndarray, views: np.ndarray) -> np.ndarray:
    """Best first, and a tile's box before the whole image's, with the best score of any. One view's have had NMS."""
    order = np.lexsort((-rows[:, _SCORE], views == 0))
    rows = rows[order]
    views = views[order]
    alive = np.ones(len(rows), bool)
    for row in range(len(rows)):
        if alive[row]:
            later = slice(row + 1, None)
            same = (boxes.iou(rows[row : row + 1], rows[later])[0] > _SAME) & (views[later] != views[row])
            rows[row, _SCORE] = rows[later, _SCORE][same & alive[later]].max(initial=rows[row, _SCORE])
            alive[later] &= ~same
    return rows[alive]


def _absorb(whole: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Give each whole box the best score of the pieces that it covers. Returns which pieces none covers."""
    left = np.ones(len(pieces), bool)
    for place, piece in enumerate(pieces[:, None]):
        covers = boxes.intersection(piece, whole)[0] >= _PART * boxes.area(piece)[0]
        if covers.any():
            owner = (boxes.iou(piece, whole)[0] * covers).argmax()
            whole[owner, _SCORE] = max(whole[owner, _SCORE], piece[0, _SCORE])
            left[place] = False
    return left


def _joined(pieces: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Pieces are one object where they agree within the strip that their tiles share."""
    groups = np.arange(len(pieces))
    for one in range(len(pieces)):
        for other in np.flatnonzero(boxes.intersection(pieces[one : one + 1], pieces[:one])[0]):
            tiles = windows[[one, other]]
            low = np.tile(tiles[:, :2].max(axis=0), 2)
            high = np.tile(tiles[:, 2:].min(axis=0), 2)
            seen = pieces[[one, other], :4].clip(low, high)
            if (tiles[0] != tiles[1]).any() and boxes.iou(seen[:1], seen[1:])[0, 0] > _SAME:
                groups[groups == groups[one]] = groups[other]
    objects = (pieces[groups == group] for group in np.unique(groups))
    return np.array([[*each[:, :2].min(axis=0), *each[:, 2:].max(axis=0)] for each in objects]).reshape(-1, 6)


def merge_tiles(found: Sequence[Instances], windows: Sequence[Window]) -> Instances:
    """One image's detections, best first, from those of the whole image and of each tile, all in the image's pixels."""
    every = Instances.cat(found)
    rows = np.column_stack([every.boxes, np.asarray(every.scores), every.classes]).astype(np.float32)
    views = np.repeat(np.arange(len(found)), [len(each) for each in found])
    own_window = np.array(windows)[views]
    near_edge = np.abs(every.boxes - own_window) < _EDGE * max(windows[1][2:])
    cut = (near_edge & (own_window != windows[0])).any(axis=1)
    merged = [np.zeros((0, 6))]
    for number in np.unique(every.classes):
        is_whole = (every.classes == number) & ~cut
        is_piece = (every.classes == number) & cut
        whole = _one_of_each(rows[is_whole], views[is_whole])
        left = _absorb(whole, rows[is_piece])
        merged += [whole, _joined(rows[is_piece][left], own_window[is_piece][left])]
    rows = np.concatenate(merged).astype(np.float32)
    rows = rows[np.argsort(-rows[:, _SCORE], kind="stable")]
    return Instances(rows[:, :4], rows[:, _CLASS].astype(np.int64), scores=rows[:, _SCORE])
