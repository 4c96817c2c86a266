"""Turns a batch's labels into the arrays that a loss takes. This needs no outputs, so it runs in the loader's workers.

Labels are, for each image, a (boxes, 5) array of class, centre x, centre y, width and height in pixels. Padding points
at cell 0 and weighs nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mindyolo.data.box_capacity import BoxCapacity
from mindyolo.data.collate import TargetBuilder
from mindyolo.data.transforms.sample import Shape

Labels = Sequence[np.ndarray]
Arrays = tuple[np.ndarray, ...]
_NEIGHBOURS = np.array([(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1)])
_CELLS_PER_BOX = 3  # its own, and the nearer neighbour on each axis


def padded_labels(labels: Labels, shape: Shape, room: BoxCapacity) -> Arrays:
    """One array, (batch, room.image, 5) float32, whose spare rows have the class -1."""
    table = np.tile(np.array([-1, 0, 0, 1, 1], np.float32), (len(labels), room.image, 1))
    for image, rows in enumerate(labels):
        table[image, : len(rows)] = rows
    return (table,)


@dataclass(frozen=True)
class WithLabels:
    """The padded labels, before another encoder's arrays."""

    target_builder: TargetBuilder

    def __call__(self, labels: Labels, shape: Shape, room: BoxCapacity) -> Arrays:
        return *padded_labels(labels, shape, room), *self.target_builder(labels, shape, room)


def _joined(labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Each box's image, and all the boxes."""
    return np.repeat(np.arange(len(labels)), [len(rows) for rows in labels]), np.concatenate(labels)


def _is_last(keys: np.ndarray) -> np.ndarray:
    """Whether no later key is equal."""
    _, from_end = np.unique(keys[::-1], return_index=True)
    return np.bincount(len(keys) - 1 - from_end, minlength=len(keys)) > 0


def _padding(values: Sequence[int], levels: int, columns: int) -> Arrays:
    """`places`, which point at cell 0, and `values`, before any match is written into them."""
    rows = np.array(values, np.float32).repeat(levels * columns)
    return np.zeros((3, levels, columns), np.int32), rows.reshape(-1, levels, columns)


def packed_labels(labels: Labels, shape: Shape, room: BoxCapacity) -> Arrays:
    """The batch's boxes one after another, which is several times fewer than padding each image gives.

    `numbers` (2, boxes) int32: image and class; `boxes` (4, boxes) float32, with no size in the padding;
    `by_image` (batch, room.image) int32: each image's places in those, padded with the last, which is never a box.
    """
    (images, table) = _joined(labels)
    count = room.for_batch(labels) + 1
    numbers = np.zeros((2, count), np.int32)
    boxes = np.zeros((4, count), np.float32)
    numbers[:, : len(table)] = (images, table[:, 0])
    boxes[:, : len(table)] = table[:, 1:].T
    by_image = np.full((len(labels), room.image), count - 1, np.int32)
    places = np.arange(len(table))
    by_image[images, places - np.searchsorted(images, images)] = places
    return numbers, boxes, by_image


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
            grid = np.array([shape[1], shape[0]]) // stride
            centres = table[:, 1:3] / stride
            ratios = table[:, 3:] / anchors[:, None]
            fits = ((ratios < self.threshold) & (ratios * self.threshold > 1)).all(axis=2)  # (anchors, boxes)
            before = (centres % 1 < 0.5) & (centres > 1)
            after = (centres % 1 > 0.5) & (grid - centres > 1)
            reaches = np.vstack([np.ones(len(table), bool), before.T, after.T])  # (neighbours, boxes)
            neighbour, anchor, box = np.nonzero(reaches[:, None] & fits)
            cells = np.clip(centres[box].astype(np.int64) + _NEIGHBOURS[neighbour], 0, grid - 1)
            yield Matches(box, anchor, cells, images[box] * len(anchors) + anchor, cells[:, 1] * grid[0] + cells[:, 0])

    def __call__(self, labels: Labels, shape: Shape, room: BoxCapacity) -> Arrays:
        """Two arrays with a column for each match.

        `places` (3, levels, columns) int32: plane, cell, class;
        `values` (8, levels, columns) float32: the box in cells from the cell's corner (4), the anchor in cells (2),
        1 for a real match, and 1 for the match that sets its cell's objectness (the last, where several share it).
        """
        levels, anchor_count = self.anchors.shape[:2]
        places, values = _padding(
            (0, 0, 1, 1, 1, 1, 0, 0), levels, room.for_batch(labels) * anchor_count * _CELLS_PER_BOX
        )
        images, table = _joined(labels)
        for level, found in enumerate(self.matches(images, table, shape)):
            count = len(found.box)
            stride = self.strides[level]
            boxes = table[found.box, 1:] / stride
            anchors = self.anchors[level, found.anchor] / stride
            places[:, level, :count] = found.plane, found.cell, table[found.box, 0]
            sizes = (*boxes[:, 2:].T, *anchors.T)
            marks = (np.ones(count), _is_last(found.place))
            values[:, level, :count] = *(boxes[:, :2] - found.corner).T, *sizes, *marks
        return places, values


@dataclass(frozen=True)
class CandidateMatcher:
    """YOLOv7's: YOLOv5's matches as candidates, which the loss may give to any box of their image."""

    matcher: AnchorMatcher

    def __call__(self, labels: Labels, shape: Shape, room: BoxCapacity) -> Arrays:
        """Each image has its own stretch of the columns, in which those that share a prediction lie together.

        `places` (3, levels, columns) int32: plane, cell, and the flat position of the last that shares them;
        `values` (5, levels, columns) float32: the cell's corner (2), the anchor in cells (2), 1 if it is real;
        and the padded labels.
        """
        levels, anchor_count = self.matcher.anchors.shape[:2]
        stretch = room.image * anchor_count * _CELLS_PER_BOX
        columns = len(labels) * stretch
        places, values = _padding((0, 0, 1, 1, 0), levels, columns)
        images, table = _joined(labels)
        for level, found in enumerate(self.matcher.matches(images, table, shape)):
            order = np.argsort(found.place, kind="stable")
            image = images[found.box[order]]
            place = found.place[order]
            slots = image * stretch + np.arange(len(order)) - np.searchsorted(image, image)
            last_alike = level * columns + slots[np.searchsorted(place, place, "right") - 1]
            anchors = self.matcher.anchors[level, found.anchor[order]] / self.matcher.strides[level]
            places[:, level, slots] = found.plane[order], found.cell[order], last_alike
            values[:, level, slots] = *found.corner[order].T, *anchors.T, np.ones(len(order))
        return places, values, *padded_labels(labels, shape, room)


@dataclass(frozen=True)
class OverlapMatcher:
    """YOLOv4's rule: in the box's own cell, its best anchor of all and each that it overlaps by over `threshold`."""

    anchors: np.ndarray
    strides: Sequence[int]
    threshold: float

    def __call__(self, labels: Labels, shape: Shape, room: BoxCapacity) -> Arrays:
        """`places` as AnchorMatcher's; `values` (6, levels, columns), the box in pixels and two marks; the labels."""
        levels, anchor_count = self.anchors.shape[:2]
        places, values = _padding((0, 0, 1, 1, 0, 0), levels, room.for_batch(labels) * anchor_count)
        images, table = _joined(labels)
        anchors = self.anchors.reshape(-1, 1, 2)
        areas = table[:, 3] * table[:, 4]
        shared = np.minimum(anchors, table[:, 3:]).prod(axis=2)
        overlaps = shared / (anchors.prod(axis=2) + areas - shared)  # (anchors, boxes)
        fits = (overlaps > self.threshold) | (np.arange(len(anchors))[:, None] == overlaps.argmax(axis=0))
        for level, stride in enumerate(self.strides):
            grid = np.array([shape[1], shape[0]]) // stride
            anchor, box = np.nonzero(fits[level * anchor_count : (level + 1) * anchor_count])
            corners = np.clip((table[box, 1:3] / stride).astype(np.int64), 0, grid - 1)
            found = Matches(box, anchor, corners, images[box] * anchor_count + anchor, corners @ (1, grid[0]))
            places[:, level, : len(box)] = found.plane, found.cell, table[box, 0]
            values[:, level, : len(box)] = *table[box, 1:].T, np.ones(len(box)), _is_last(found.place)
        return places, values, *padded_labels(labels, shape, room)
