"""Turns a batch's labels into the arrays that a loss takes. This needs no outputs, so it runs in the loader's workers.

Labels are, for each image, a (boxes, 5) array of class, centre x, centre y, width and height in pixels. Padding points
at cell 0 and weighs nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mindyolo.data.augment.sample import Shape
from mindyolo.data.batches import Encoder

Labels = Sequence[np.ndarray]
Arrays = tuple[np.ndarray, ...]
_NEIGHBOURS = np.array([(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1)])
_CELLS_PER_BOX = 3  # its own, and the nearer neighbour on each axis


def padded_labels(labels: Labels, shape: Shape, capacity: int) -> Arrays:
    """One array, (batch, capacity, 5) float32, whose spare rows have the class -1."""
    table = np.tile(np.array([-1, 0, 0, 1, 1], np.float32), (len(labels), capacity, 1))
    for image, rows in enumerate(labels):
        table[image, : len(rows)] = rows
    return (table,)


@dataclass(frozen=True)
class WithLabels:
    """The padded labels, before another encoder's arrays."""

    encoder: Encoder

    def __call__(self, labels: Labels, shape: Shape, capacity: int) -> Arrays:
        return *padded_labels(labels, shape, capacity), *self.encoder(labels, shape, capacity)


def _joined(labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Each box's image, and all the boxes."""
    return np.repeat(np.arange(len(labels)), [len(rows) for rows in labels]), np.concatenate(labels)


def _is_last(keys: np.ndarray) -> np.ndarray:
    """Whether no later key is equal."""
    _, from_end = np.unique(keys[::-1], return_index=True)
    return np.isin(np.arange(len(keys)), len(keys) - 1 - from_end)


def _columns_first(*arrays: np.ndarray) -> Arrays:
    return tuple(np.ascontiguousarray(array.transpose(2, 0, 1)) for array in arrays)


@dataclass(frozen=True)
class Matches:
    """One level's matches, as columns."""

    box: np.ndarray
    anchor: np.ndarray
    corner: np.ndarray
    """(matches, 2) the cell's column and row."""
    plane: np.ndarray
    """image * anchors + anchor."""
    cell: np.ndarray
    """row * the grid's width + column."""

    @property
    def place(self) -> np.ndarray:
        """Equal for the matches that share a prediction."""
        return self.plane << 32 | self.cell


@dataclass(frozen=True)
class AnchorMatcher:
    """YOLOv5's rule: every anchor of about the box's size, in the box's cell and its two nearest neighbours."""

    anchors: np.ndarray
    """(levels, anchors, 2) width and height in pixels."""
    strides: Sequence[int]
    threshold: float
    """A box matches an anchor when no ratio of their sides reaches this."""

    def matches(self, images: np.ndarray, table: np.ndarray, shape: Shape) -> Iterator[Matches]:
        for anchors, stride in zip(self.anchors, self.strides, strict=True):
            grid, centres = np.array([shape[1], shape[0]]) // stride, table[:, 1:3] / stride
            ratios = table[:, 3:] / anchors[:, None]
            fits = ((ratios < self.threshold) & (ratios * self.threshold > 1)).all(axis=2)  # (anchors, boxes)
            before = (centres % 1 < 0.5) & (centres > 1)
            after = (centres % 1 > 0.5) & (grid - centres > 1)
            reaches = np.vstack([np.ones(len(table), bool), before.T, after.T])  # (neighbours, boxes)
            neighbour, anchor, box = np.nonzero(reaches[:, None] & fits)
            cells = np.clip(centres[box].astype(np.int64) + _NEIGHBOURS[neighbour], 0, grid - 1)
            yield Matches(box, anchor, cells, images[box] * len(anchors) + anchor, cells[:, 1] * grid[0] + cells[:, 0])

    def __call__(self, labels: Labels, shape: Shape, capacity: int) -> Arrays:
        """Two arrays with a column for each match.

        `places` (3, levels, room) int32: plane, cell, class;
        `values` (8, levels, room) float32: the box in cells from the cell's corner (4), the anchor in cells (2),
        1 for a real match, and 1 for the match that sets its cell's objectness (the last, where several share it).
        """
        levels, anchor_count = self.anchors.shape[:2]
        room = len(labels) * capacity * anchor_count * _CELLS_PER_BOX
        places = np.zeros((levels, room, 3), np.int32)
        values = np.tile(np.array([0, 0, 1, 1, 1, 1, 0, 0], np.float32), (levels, room, 1))
        images, table = _joined(labels)
        for level, found in enumerate(self.matches(images, table, shape)):
            count, stride = len(found.box), self.strides[level]
            boxes, anchors = table[found.box, 1:] / stride, self.anchors[level, found.anchor] / stride
            places[level, :count] = np.column_stack([found.plane, found.cell, table[found.box, 0]])
            values[level, :count] = np.column_stack(
                [boxes[:, :2] - found.corner, boxes[:, 2:], anchors, [1] * count, _is_last(found.place)]
            )
        return _columns_first(places, values)


@dataclass(frozen=True)
class CandidateMatcher:
    """YOLOv7's: YOLOv5's matches as candidates, which the loss may give to any box of their image."""

    matcher: AnchorMatcher

    def __call__(self, labels: Labels, shape: Shape, capacity: int) -> Arrays:
        """Each image has its own stretch of the columns, in which those that share a prediction lie together.

        `places` (3, levels, batch * room) int32: plane, cell, and the flat position of the last that shares them;
        `values` (5, levels, batch * room) float32: the cell's corner (2), the anchor in cells (2), 1 if it is real;
        and the padded labels.
        """
        levels, anchor_count = self.matcher.anchors.shape[:2]
        room = capacity * anchor_count * _CELLS_PER_BOX
        columns = len(labels) * room
        places = np.zeros((levels, columns, 3), np.int32)
        values = np.tile(np.array([0, 0, 1, 1, 0], np.float32), (levels, columns, 1))
        images, table = _joined(labels)
        for level, found in enumerate(self.matcher.matches(images, table, shape)):
            order = np.argsort(found.place, kind="stable")
            image, place = images[found.box[order]], found.place[order]
            slots = image * room + np.arange(len(order)) - np.searchsorted(image, image)
            last_alike = level * columns + slots[np.searchsorted(place, place, "right") - 1]
            anchors = self.matcher.anchors[level, found.anchor[order]] / self.matcher.strides[level]
            places[level, slots] = np.column_stack([found.plane[order], found.cell[order], last_alike])
            values[level, slots] = np.column_stack([found.corner[order], anchors, [1] * len(order)])
        return *_columns_first(places, values), *padded_labels(labels, shape, capacity)


@dataclass(frozen=True)
class OverlapMatcher:
    """YOLOv4's rule: in the box's own cell, its best anchor of all and each that it overlaps by over `threshold`."""

    anchors: np.ndarray
    strides: Sequence[int]
    threshold: float

    def __call__(self, labels: Labels, shape: Shape, capacity: int) -> Arrays:
        """`places` as AnchorMatcher's; `values` (6, levels, room), the box in pixels and the two marks; the labels."""
        levels, anchor_count = self.anchors.shape[:2]
        room = len(labels) * capacity * anchor_count
        places = np.zeros((levels, room, 3), np.int32)
        values = np.tile(np.array([0, 0, 1, 1, 0, 0], np.float32), (levels, room, 1))
        images, table = _joined(labels)
        anchors, areas = self.anchors.reshape(-1, 1, 2), table[:, 3] * table[:, 4]
        shared = np.minimum(anchors, table[:, 3:]).prod(axis=2)
        overlaps = shared / (anchors.prod(axis=2) + areas - shared)  # (anchors, boxes)
        fits = (overlaps > self.threshold) | (np.arange(len(anchors))[:, None] == overlaps.argmax(axis=0))
        for level, stride in enumerate(self.strides):
            grid = np.array([shape[1], shape[0]]) // stride
            anchor, box = np.nonzero(fits[level * anchor_count : (level + 1) * anchor_count])
            corners = np.clip((table[box, 1:3] / stride).astype(np.int64), 0, grid - 1)
            found = Matches(box, anchor, corners, images[box] * anchor_count + anchor, corners @ (1, grid[0]))
            places[level, : len(box)] = np.column_stack([found.plane, found.cell, table[box, 0]])
            values[level, : len(box)] = np.column_stack([table[box, 1:], [1] * len(box), _is_last(found.place)])
        return *_columns_first(places, values), *padded_labels(labels, shape, capacity)
