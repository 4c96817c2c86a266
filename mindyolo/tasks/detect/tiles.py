"""Cuts a large image into overlapping tiles, and merges what was found in them."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from mindyolo.structures import boxes

Window = tuple[int, int, int, int]  # xyxy pixels
_SAME = 0.5  # the overlap at which two views have found one object
_EDGE = 0.01  # of a tile's side: a box that ends this near to an inner edge may go on beyond it
_PART = 0.7  # the share of a cut box that lies within the whole one


def windows(width: int, height: int, side: int, overlap: float) -> list[Window]:
    """The whole image, for large objects; then, if it is larger than a tile, evenly spread tiles."""

    def starts(length: int) -> list[int]:
        count = math.ceil(max(length - side, 0) / max(int(side * (1 - overlap)), 1)) + 1
        return [round(start) for start in np.linspace(0, max(length - side, 0), count)]

    corners = itertools.product(starts(height), starts(width)) if max(width, height) > side else ()
    return [(0, 0, width, height), *((x, y, min(x + side, width), min(y + side, height)) for y, x in corners)]


def _one_of_each(rows: np.ndarray, views: np.ndarray) -> np.ndarray:
    """Best first, and a tile's box before the whole image's, with the best score of any. One view's have had NMS."""
    order = np.lexsort((-rows[:, 4], views == 0))
    rows, views, alive = rows[order], views[order], np.ones(len(rows), bool)
    for row in range(len(rows)):
        if alive[row]:
            later = slice(row + 1, None)
            same = (boxes.iou(rows[row : row + 1], rows[later])[0] > _SAME) & (views[later] != views[row])
            rows[row, 4] = rows[later, 4][same & alive[later]].max(initial=rows[row, 4])
            alive[later] &= ~same
    return rows[alive]


def _joined(pieces: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Pieces are one object where they agree within the strip that their tiles share."""
    groups = np.arange(len(pieces))
    for one in range(len(pieces)):
        for other in np.flatnonzero(boxes.intersection(pieces[one : one + 1], pieces[:one])[0]):
            tiles = frames[[one, other]]
            low = np.tile(tiles[:, :2].max(axis=0), 2)
            high = np.tile(tiles[:, 2:].min(axis=0), 2)
            seen = pieces[[one, other], :4].clip(low, high)
            if (tiles[0] != tiles[1]).any() and boxes.iou(seen[:1], seen[1:])[0, 0] > _SAME:
                groups[groups == groups[one]] = groups[other]
    members = (pieces[groups == group] for group in np.unique(groups))
    return np.array([[*each[:, :2].min(axis=0), *each[:, 2:].max(axis=0)] for each in members]).reshape(-1, 6)


def merge(found: Sequence[np.ndarray], frames: Sequence[Window]) -> np.ndarray:
    """One image's (detections, 6), best first, from those of each of its `windows`, all in the image's pixels."""
    if len(frames) == 1:
        return found[0]
    rows = np.concatenate(found)
    views = np.repeat(np.arange(len(found)), [len(each) for each in found])
    own = np.array(frames)[views]
    cut = ((np.abs(rows[:, :4] - own) < _EDGE * max(frames[1][2:])) & (own != frames[0])).any(axis=1)
    merged = [np.zeros((0, 6))]
    for number in np.unique(rows[:, 5]):
        whole = (rows[:, 5] == number) & ~cut
        parts = (rows[:, 5] == number) & cut
        kept = _one_of_each(rows[whole], views[whole])
        pieces = rows[parts]
        left = np.ones(len(pieces), bool)
        for place, piece in enumerate(pieces[:, None] if len(kept) else ()):
            covers = boxes.intersection(piece, kept)[0] >= _PART * boxes.area(piece)[0]
            if covers.any():
                owner = (boxes.iou(piece, kept)[0] * covers).argmax()
                kept[owner, 4] = max(kept[owner, 4], piece[0, 4])
                left[place] = False
        merged += [kept, _joined(pieces[left], own[parts][left])]
    rows = np.concatenate(merged).astype(np.float32)
    return rows[np.argsort(-rows[:, 4], kind="stable")]
