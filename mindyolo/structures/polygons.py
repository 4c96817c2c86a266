"""The polygons of an image's objects, as flat arrays."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_CORNERS = np.array([(0, 1, 0, 1), (0, 0, 1, 1)], np.float32)
_SIGNS = np.array([1, 1, -1, -1], np.float32)


@dataclass(frozen=True)
class Polygons:
    points: np.ndarray
    """(points, 2) float32 pixels, one closed ring after another."""
    owners: np.ndarray
    """(points,) the box that each point outlines."""
    opens: np.ndarray
    """(points,) True on the first point of each ring."""

    def __bool__(self) -> bool:
        return len(self.owners) > 0

    @classmethod
    def from_rings(cls, points: np.ndarray, lengths: np.ndarray, counts: np.ndarray) -> "Polygons":
        """`lengths` has each ring's points, and `counts` each box's rings. A ring of under three points is left out."""
        owners = np.arange(len(counts)).repeat(counts).repeat(lengths)
        opens = np.zeros(len(points) + 1, bool)
        opens[lengths.cumsum() - lengths] = True
        if min(lengths.tolist(), default=3) >= 3:
            return cls(points, owners, opens[:-1])
        whole = (lengths >= 3).repeat(lengths)
        return cls(points[whole], owners[whole], opens[:-1][whole])

    @classmethod
    def cat(cls, parts: Sequence["Polygons"], counts: Sequence[int]) -> "Polygons":
        """The polygons of several images that have `counts` objects, as those of one image."""
        firsts = itertools.accumulate(counts, initial=0)
        columns = [
            (part.points, part.owners + first, part.opens) for part, first in zip(parts, firsts, strict=False) if part
        ]
        if not columns:
            return NO_POLYGONS
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    def with_points(self, points: np.ndarray) -> "Polygons":
        return Polygons(points.astype(np.float32, copy=False), self.owners, self.opens)

    def select(self, objects: np.ndarray, count: int) -> "Polygons":
        """The polygons of these of the `count` objects, numbered by their place in `objects`."""
        new_numbers = np.full(count, -1)
        new_numbers[objects] = np.arange(len(objects))
        owners = new_numbers[self.owners]
        kept = (owners >= 0).nonzero()[0]
        return Polygons(self.points.take(kept, 0), owners[kept], self.opens[kept])

    def rings(self) -> list[np.ndarray]:
        return np.split(self.points, np.flatnonzero(self.opens))[1:]

    def outlined(self, count: int) -> np.ndarray:
        """(count,) whether each object has a polygon."""
        return np.bincount(self.owners, minlength=count) > 0

    def visible_boxes(self, count: int, width: int, height: int) -> np.ndarray:
        """(count, 4) the extent of each object's part inside the window; inverted where there is none."""
        firsts = self.opens.nonzero()[0]
        start = np.ascontiguousarray(self.points.T)  # (2, points)
        end = np.concatenate([start[:, 1:], start[:, :1]], axis=1)
        end[:, firsts - 1] = start[:, np.concatenate([firsts[-1:], firsts[:-1]])]
        window = np.array([[width], [height]], np.float32)
        edge = end - start
        edge[edge == 0] = 1e-6
        # Each edge is start + t * edge; find the range of t that lies in the window.
        near = -start / edge
        far = (window - start) / edge
        enters = np.minimum(near, far).max(axis=0, initial=0)
        leaves = np.maximum(near, far).min(axis=0, initial=1)
        first = start + edge * enters
        last = start + edge * leaves
        seen = enters <= leaves
        # Rows of x1, y1, -x2, -y2, so that one minimum finds all four.
        reach = np.where(seen, np.concatenate([np.minimum(first, last), -np.maximum(first, last)]), np.inf)
        by_ring = np.minimum.reduceat(reach, firsts, axis=1)
        # A window corner that a ring encloses belongs to the object too: a ray from it crosses the ring oddly often.
        corners = _CORNERS * window
        x, y = corners[:, :, None]
        crosses = ((start[1] > y) != (end[1] > y)) & (start[0] + (y - start[1]) * (edge[0] / edge[1]) > x)
        encloses = np.logical_xor.reduceat(crosses, firsts, axis=1)  # (corners, rings)
        enclosed = np.where(encloses, np.concatenate([corners, -corners])[:, :, None], np.inf).min(axis=1)
        boxes = np.full((count, 4), np.inf, np.float32)
        np.minimum.at(boxes, self.owners[firsts], np.minimum(by_ring, enclosed).T)
        return boxes * _SIGNS


NO_POLYGONS = Polygons(np.zeros((0, 2), np.float32), np.zeros(0, np.int64), np.zeros(0, bool))
