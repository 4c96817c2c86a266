"""Parts of the assigners, which choose in the graph the predictions that each box teaches.

Their tables are of boxes and cells; no table has the classes as a further axis. No result depends on the order of a
scatter, which is not fixed among equals.
"""

from mindyolo.losses.iou import Box
from mindyolo.runtime.ms import Tensor, ms, ops
from mindyolo.runtime.operators import cumulative_sum, gather, topk

_EPS = 1e-8
_IOU_COST = 3.0
_LEAST_MERIT = 1e-30
_NO_CANDIDATE = 6e4  # more than any cost, and within float16, in which an Ascend 910A may compare


def split_labels(labels: Tensor) -> tuple[Tensor, Tensor, Box]:
    """From (batch, boxes, 5) padded labels: which are real, their classes, and their boxes, each (batch, boxes, 1)."""
    classes, x, y, width, height = ops.split(labels, 1, 2)
    return classes >= 0, ops.cast(ops.relu(classes), ms.int32), (x, y, width, height)


def as_columns(centres: Tensor, sizes: Tensor) -> Box:
    """From (batch, 2, cells) centres and sizes, a box of four (batch, 1, cells) tensors."""
    x, y = ops.split(centres, 1, 1)
    width, height = ops.split(sizes, 1, 1)
    return x, y, width, height


def rows_of(table: Tensor, numbers: Tensor) -> Tensor:
    """For each image, the rows that `numbers` (batch, n) name in its part of `table` (batch, rows, columns)."""
    batch, rows, columns = table.shape
    firsts = ops.arange(batch, dtype=ms.int32).reshape(batch, 1) * rows
    return gather(table.reshape(batch * rows, columns), numbers + firsts)


def owned(labels: Tensor, owners: Tensor) -> tuple[Tensor, Box]:
    """The class and box of each cell's owner, each (batch, 1, cells)."""
    classes, x, y, width, height = ops.split(rows_of(labels, owners).transpose(0, 2, 1), 1, 1)
    return classes, (x, y, width, height)


def one_hot(numbers: Tensor, count: int) -> Tensor:
    """(batch, count, cells) from (batch, 1, cells)."""
    return ops.cast(ops.cast(numbers, ms.int32) == ops.arange(count, dtype=ms.int32).reshape(count, 1), ms.float32)


def class_costs(objectness: Tensor, classes: Tensor, wanted: Tensor) -> Tensor:
    """(batch, boxes, cells): the cross-entropy of each cell's scores against each box's class.

    It is the cost of calling every class absent, with the wanted class's term exchanged.
    """
    scores = ops.sqrt(ops.sigmoid(classes) * ops.sigmoid(objectness))
    absent = -ops.log(ops.maximum(1 - scores, _EPS))
    present = -ops.log(ops.maximum(scores, _EPS))
    return absent.sum(1, keepdims=True) + rows_of(present - absent, wanted.squeeze(2))


def sim_ota(overlaps: Tensor, costs: Tensor, allowed: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Which cells are assigned (1 or 0), and to which box, each (batch, cells).

    A box takes its cheapest `allowed` cells: as many as its `most` best overlaps sum to, and at least one.
    A cell that several boxes take goes to the box for which it is cheapest.
    """
    most = min(most, overlaps.shape[2])
    allowed = ops.cast(allowed, ms.float32)
    count = ops.maximum(ops.floor(topk(overlaps * allowed, most)[0].sum(2, keepdims=True)), 1.0)
    align_metric = (ops.log(overlaps + _EPS) * _IOU_COST - costs) * allowed + (allowed - 1) * _NO_CANDIDATE
    best = topk(align_metric, most)[0]
    last = (best * ops.cast(ops.arange(1, most + 1, dtype=ms.float32) == count, ms.float32)).sum(2, keepdims=True)
    # Among cells as cheap as the last one, the first in the row fill the count.
    left = count - ops.cast(best > last, ms.float32).sum(2, keepdims=True)
    equal = ops.cast(align_metric == last, ms.float32)
    taken = (
        ops.cast(align_metric > last, ms.float32) + equal * ops.cast(cumulative_sum(equal) <= left, ms.float32)
    ) * allowed
    takers = taken.sum(1)
    return ops.minimum(takers, 1.0), ops.where(takers > 1, _best_row(align_metric), _best_row(taken))


def task_aligned(
    overlaps: Tensor, scores: Tensor, images: Tensor, by_image: Tensor, most: int, rescale: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """From (boxes, cells) tables of the packed boxes: each box's choices of a cell, their owners, and their targets.

    A box takes the `most` cells that best unite a high score with a high overlap, which is 0 outside it. A cell that
    several boxes take goes to the box that it overlaps most, and its target is shared between those choices. A box's
    targets are scaled so that the best equals its best overlap. All three results are (boxes, most).

    `rescale` ranks each box's cells by their share of its best. The merit of a small box can be 1e-12, which is 0 in
    float16.
    """
    boxes, cells = overlaps.shape
    align_metric = ops.sqrt(scores) * ops.square(ops.square(overlaps) * overlaps)
    ranks = align_metric / (align_metric.amax(1, True) + _LEAST_MERIT) if rescale else None
    best, chosen = topk(align_metric, min(most, cells), ranks)
    taken = ops.sign(best)
    places = images.reshape(boxes, 1) * cells + chosen
    takers = gather(ops.unsorted_segment_sum(taken.reshape(-1), places.reshape(-1), by_image.shape[0] * cells), places)
    rivals = gather(by_image, images)  # (boxes, maximum boxes per image)
    closest = ops.argmax(gather(overlaps.reshape(-1), rivals.expand_dims(1) * cells + chosen.expand_dims(2)), 2)
    own = ops.broadcast_to(ops.arange(boxes, dtype=ms.int32).reshape(boxes, 1), chosen.shape)
    owners = ops.where(takers > 1, gather(rivals.reshape(-1), own * rivals.shape[1] + ops.cast(closest, ms.int32)), own)
    align_metric = _at(align_metric, owners, chosen) * taken
    overlaps = _at(overlaps, owners, chosen) * taken
    scale = _owners_best(overlaps, owners) / (_owners_best(align_metric, owners) + 1e-9)
    return chosen, owners, align_metric * scale / ops.maximum(takers, 1.0)


def _at(table: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return gather(table.reshape(-1), rows * table.shape[1] + columns)


def _owners_best(values: Tensor, owners: Tensor) -> Tensor:
    return gather(ops.unsorted_segment_max(values.reshape(-1), owners.reshape(-1), owners.shape[0]), owners)


def _best_row(table: Tensor) -> Tensor:
    return ops.cast(ops.argmax(table, 1), ms.int32)
