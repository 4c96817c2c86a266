"""The loss of YOLOv8, v9, v10 and YOLO11: task-aligned assignment, CIoU, and a distribution for each side."""

from mindyolo.config.schema import Config
from mindyolo.data.matching import padded_labels
from mindyolo.losses.assignment import as_columns, one_hot, owned, rows_of, split_labels, task_aligned
from mindyolo.losses.base import Loss
from mindyolo.losses.terms import complete_iou
from mindyolo.models.heads.base import cells_of, in_a_row
from mindyolo.models.heads.distribution import DistributionHead
from mindyolo.runtime.framework import Tensor, ms, ops

_AUXILIARY = 0.25  # the weight of YOLOv9's second path
_LEAST_CHANCE = 1e-20


def _rounded(values: Tensor) -> Tensor:
    return ops.cast(ops.cast(values, ms.float16), ms.float32)


class TaskAlignedLoss(Loss):
    item_names = ("lbox", "lcls", "dfl")

    def __init__(self, config: Config, head: DistributionHead) -> None:
        rule = config.loss
        super().__init__(padded_labels, (rule.box, rule.cls, rule.dfl))
        self.head, self.levels, most = head, head.levels, rule.tal_topk
        # For each pair of branches: the cells that a box takes, and the pair's weight.
        by_loss = {"YOLOv9Loss": ((most, 1.0), (most, _AUXILIARY)), "YOLOv10Loss": ((1, 1.0), (most, 1.0))}
        self.pairs = by_loss.get(config.standard_loss, ((most, 1.0),))
        self.rounds, self.softplus = rule.round_distances, ops.Softplus()

    def construct(self, outputs: tuple[Tensor, ...], labels: Tensor) -> Tensor:
        centres, steps = cells_of(outputs, self.head.strides)
        real, _, (x, y, width, height) = split_labels(labels)
        within = ops.logical_and(ops.abs(centres[0] - x) < width / 2, ops.abs(centres[1] - y) < height / 2)
        inside = ops.cast(within, ms.float32) * ops.cast(real, ms.float32)
        items = ops.zeros_like(self.gain_vector)
        for index in range(len(self.pairs)):
            maps, (most, weight) = outputs[2 * self.levels * index : 2 * self.levels * (index + 1)], self.pairs[index]
            items = items + self._pair(maps, labels, (centres, steps, inside), most) * weight
        return items * self.gain_vector

    def _pair(self, maps: tuple[Tensor, ...], labels: Tensor, grid: tuple[Tensor, ...], most: int) -> Tensor:
        centres, steps, inside = grid
        chances, logits = self.head.distributions(maps[: self.levels]), in_a_row(maps[self.levels :])
        distances = _rounded(self.head.distances(_rounded(chances))) if self.rounds else self.head.distances(chances)
        box_centres, box_sizes = self.head.boxes(distances, centres, steps)
        predicted = as_columns(box_centres, box_sizes)
        _, wanted, true_boxes = split_labels(labels)
        overlaps = ops.relu(complete_iou(ops.stop_gradient(predicted), true_boxes))
        scores = rows_of(ops.sigmoid(ops.stop_gradient(logits)), wanted.squeeze(2))
        targets, owners = ops.stop_gradient(task_aligned(overlaps, scores, inside, most))
        weights = targets.expand_dims(1)
        classes, box = owned(labels, owners)

        box_term = ((1 - complete_iou(predicted, box)) * weights).sum()
        class_term = (self.softplus(logits) - logits * (one_hot(classes, self.head.nc) * weights)).sum(1).sum()
        # Each side's distance is shared between the two nearest bins.
        offsets, halves = ops.concat(box[:2], 1) - centres, ops.concat(box[2:], 1) / 2
        sides = ops.concat((halves - offsets, halves + offsets), 1) / steps
        sides = ops.minimum(ops.relu(sides), self.head.bins - 1.01)
        shares = ops.relu(1 - ops.abs(sides.expand_dims(2) - self.head.bin_numbers))
        side_term = -((shares * ops.log(chances + _LEAST_CHANCE)).sum(2) * weights).sum() / 4
        return ops.stack((box_term, class_term, side_term)) / ops.maximum(targets.sum(), 1.0)
