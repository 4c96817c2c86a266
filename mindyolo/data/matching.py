"""YOLOv5's anchor matching. It needs only the labels, so it runs in the loader's workers, outside the graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_NEIGHBOURS = np.array([(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1)])
_CELLS_PER_BOX = 3  # its own, and the nearer neighbour on each axis


@dataclass(frozen=True)
class AnchorMatcher:
    anchors: np.ndarray
    """(levels, anchors, 2) width and height in pixels."""
    strides: Sequence[int]
    threshold: float
    """A box matches an anchor when no ratio of their sides reaches this."""

    def __call__(self, labels: Sequence[np.ndarray], shape: tuple[int, int], capacity: int) -> tuple[np.ndarray, ...]:
        """Match `labels`, for each image a (boxes, 5) array of class, centre x, centre y, width, height in pixels.

        Returns two arrays with a column per match, padded with columns that point at cell 0 and weigh nothing:
        `places` (3, levels, room) int32: image * anchors + anchor, cell y * grid width + cell x, class;
        `values` (8, levels, room) float32: the box in cells from the cell's corner (4), the anchor in cells (2),
        1 for a real match, and 1 for the match that sets its cell's objectness (the last, where several share it).
        """
        levels, anchor_count = self.anchors.shape[:2]
        room = len(labels) * capacity * anchor_count * _CELLS_PER_BOX
        places = np.zeros((levels, room, 3), np.int32)
        values = np.tile(np.array([0, 0, 1, 1, 1, 1, 0, 0], np.float32), (levels, room, 1))
        images = np.repeat(np.arange(len(labels)), [len(image_labels) for image_labels in labels])
        table = np.concatenate(labels)
        for level, stride in enumerate(self.strides):
            grid = np.array([shape[1], shape[0]]) // stride
            anchors, centres, sides = self.anchors[level] / stride, table[:, 1:3] / stride, table[:, 3:] / stride
            ratios = sides / anchors[:, None]
            fits = ((ratios < self.threshold) & (ratios * self.threshold > 1)).all(axis=2)  # (anchors, boxes)
            before = (centres % 1 < 0.5) & (centres > 1)
            after = (centres % 1 > 0.5) & (grid - centres > 1)
            reaches = np.vstack([np.ones(len(table), bool), before.T, after.T])  # (neighbours, boxes)
            neighbour, anchor, box = np.nonzero(reaches[:, None] & fits)
            cells = np.clip(centres[box].astype(np.int64) + _NEIGHBOURS[neighbour], 0, grid - 1)
            plane, cell = images[box] * anchor_count + anchor, cells[:, 1] * grid[0] + cells[:, 0]
            count = len(box)
            places[level, :count] = np.column_stack([plane, cell, table[box, 0]])
            values[level, :count, :7] = np.column_stack(
                [centres[box] - cells, sides[box], anchors[anchor], [1] * count]
            )
            _, from_end = np.unique((plane * grid.prod() + cell)[::-1], return_index=True)
            values[level, count - 1 - from_end, 7] = 1
        return tuple(np.ascontiguousarray(array.transpose(2, 0, 1)) for array in (places, values))
