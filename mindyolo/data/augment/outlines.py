"""The polygons of a sample's objects, as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Outlines:
    points: np.ndarray
    """(points, 2) float32 pixels, one closed ring after another."""
    owners: np.ndarray
    """(points,) the box that each point outlines."""
    opens: np.ndarray
    """(points,) True on the first point of each ring."""

    @classmethod
    def from_rings(cls, rings_by_box: Sequence[Sequence[np.ndarray]]) -> "Outlines":
        rings = [(owner, ring) for owner, found in enumerate(rings_by_box) for ring in found if len(ring) >= 3]
        return cls.join([cls(ring, np.full(len(ring), owner), np.arange(len(ring)) == 0) for owner, ring in rings])

    @classmethod
    def join(cls, parts: Sequence["Outlines"]) -> "Outlines":
        return cls(
            np.concatenate([np.zeros((0, 2), np.float32), *(part.points for part in parts)]),
            np.concatenate([np.zeros(0, np.int64), *(part.owners for part in parts)]),
            np.concatenate([np.zeros(0, bool), *(part.opens for part in parts)]),
        )

    def at(self, points: np.ndarray) -> "Outlines":
        return replace(self, points=points.astype(np.float32, copy=False))

    def renumbered(self, first: int) -> "Outlines":
        return replace(self, owners=self.owners + first)

    def select(self, keep: np.ndarray) -> "Outlines":
        """The outlines of the boxes where `keep` is True, numbered anew."""
        kept = keep[self.owners]
        return Outlines(self.points[kept], (np.cumsum(keep) - 1)[self.owners[kept]], self.opens[kept])

    def rings(self) -> list[np.ndarray]:
        return np.split(self.points, np.flatnonzero(self.opens))[1:]

    def outlined(self, count: int) -> np.ndarray:
        """(count,) whether each box has an outline."""
        return np.bincount(self.owners, minlength=count) > 0

    def visible_boxes(self, count: int, width: int, height: int) -> np.ndarray:
        """(count, 4) the extent of each outline's part inside the window; inverted where there is none."""
        ring = np.cumsum(self.opens) - 1
        following = np.where(np.roll(self.opens, -1), np.flatnonzero(self.opens)[ring], np.arange(len(ring)) + 1)
        start, end = self.points, self.points[following]
        window = np.array([width, height], np.float32)
        edge = np.where(end == start, np.float32(1e-6), end - start)
        # Each edge is start + t * edge; find the range of t that lies in the window.
        near, far = -start / edge, (window - start) / edge
        enters = np.maximum(np.minimum(near, far).max(axis=1), 0)
        leaves = np.minimum(np.maximum(near, far).min(axis=1), 1)
        seen = enters <= leaves
        points = [start[seen] + edge[seen] * t[seen, None] for t in (enters, leaves)]
        owners = [self.owners[seen]] * 2
        # A window corner that a ring encloses belongs to the object too: a ray from it crosses the ring oddly often.
        for x, y in ((0, 0), (width, 0), (0, height), (width, height)):
            spans = (start[:, 1] > y) != (end[:, 1] > y)
            crosses = spans & (start[:, 0] + (y - start[:, 1]) / edge[:, 1] * edge[:, 0] > x)
            enclosing = self.owners[self.opens][np.bincount(ring, crosses) % 2 == 1]
            points.append(np.tile(np.array([x, y], np.float32), (len(enclosing), 1)))
            owners.append(enclosing)
        owner, inside = np.concatenate(owners), np.concatenate(points)
        boxes = np.repeat(np.array([[np.inf], [np.inf], [-np.inf], [-np.inf]], np.float32), count, axis=1)
        for axis in (0, 1):
            np.minimum.at(boxes[axis], owner, inside[:, axis])
            np.maximum.at(boxes[axis + 2], owner, inside[:, axis])
        return boxes.T
