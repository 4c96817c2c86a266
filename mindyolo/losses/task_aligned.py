"""The loss of YOLOv8, v9, v10 and YOLO11: task-aligned assignment, CIoU, and a distribution for each side."""

from mindyolo.config.schema import Config
from mindyolo.data.matching import packed_labels
from mindyolo.losses.assignment import task_aligned
from mindyolo.losses.base import Loss
from mindyolo.losses.terms import LEAST_CHANCE, Box, complete_iou, slant
from mindyolo.models.heads.base import cells_of, in_a_row
from mindyolo.models.heads.distribution import DistributionHead
from mindyolo.runtime.framework import Tensor, ms, ops
from mindyolo.runtime.layers import take, total

_AUXILIARY = 0.25  # the weight of YOLOv9's second path


def _rounded(values: Tensor) -> Tensor:
    return ops.cast(ops.cast(values, ms.float16), ms.float32)


class TaskAlignedLoss(Loss):
    item_names = ("lbox", "lcls", "dfl")

    def __init__(self, config: Config, head: DistributionHead) -> None:
        rule = config.loss
        super().__init__(packed_labels, (rule.box, rule.cls, rule.dfl))
        self.head, self.levels, most = head, head.levels, rule.tal_topk
        # For each pair of branches: the cells that a box takes, and the pair's weight.
        by_loss = {"YOLOv9Loss": ((most, 1.0), (most, _AUXILIARY)), "YOLOv10Loss": ((1, 1.0), (most, 1.0))}
        self.pairs = by_loss.get(config.standard_loss, ((most, 1.0),))
        self.rescales = head.numerics.target == "Ascend"
        self.rounds, self.softplus = rule.round_distances, ops.Softplus()

    def construct(self, outputs: tuple[Tensor, ...], numbers: Tensor, boxes: Tensor, by_image: Tensor) -> Tensor:
        """The arrays are described at packed_labels."""
        centres, steps = cells_of(outputs, self.head.strides)
        x, y, width, height = ops.unstack(boxes.expand_dims(2))
        across, down = width * 0.5 - ops.abs(centres[0] - x), height * 0.5 - ops.abs(centres[1] - y)
        grid = centres, steps, ops.sign(ops.relu(across) * ops.relu(down))
        items = ops.zeros_like(self.gain_vector)
        for index in range(len(self.pairs)):
            maps, (most, weight) = outputs[2 * self.levels * index : 2 * self.levels * (index + 1)], self.pairs[index]
            items = items + self._pair(maps, (numbers, boxes, by_image), grid, most) * weight
        return items * self.gain_vector

    def _boxes(self, chances: Tensor, centres: Tensor, steps: Tensor) -> Box:
        """Four (batch, cells) tensors."""
        distances = _rounded(self.head.distances(_rounded(chances))) if self.rounds else self.head.distances(chances)
        middles, sizes = self.head.boxes(distances, centres, steps)
        return (*ops.unstack(middles, 1), *ops.unstack(sizes, 1))

    def _assign(
        self, sides: Tensor, logits: Tensor, labels: tuple[Tensor, ...], grid: tuple[Tensor, ...], most: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        (numbers, boxes, by_image), (centres, steps, inside) = labels, grid
        images, classes = ops.unstack(numbers)
        every = self._boxes(self.head.distributions(sides), centres, steps)
        x, y, width, height = every
        predicted = take(x, images), take(y, images), take(width, images), take(height, images)
        overlaps = complete_iou(predicted, ops.unstack(boxes.expand_dims(2)), take(slant(every), images))
        scores = ops.sigmoid(take(logits.reshape(-1, logits.shape[2]), images * self.head.nc + classes))
        return task_aligned(ops.relu(overlaps) * inside, scores, images, by_image, most, self.rescales)

    def _pair(
        self, maps: tuple[Tensor, ...], labels: tuple[Tensor, ...], grid: tuple[Tensor, ...], most: int
    ) -> Tensor:
        """Only the chosen cells are gathered for the box terms, so their gradient never touches the rest."""
        sides, logits = in_a_row(maps[: self.levels]), in_a_row(maps[self.levels :])
        found = ops.stop_gradient(self._assign(ops.stop_gradient(sides), ops.stop_gradient(logits), labels, grid, most))
        cells, owners, weights = found[0].reshape(-1), found[1].reshape(-1), found[2].reshape(-1)
        images, classes = take(labels[0][0], owners), take(labels[0][1], owners)
        box = take(labels[1].T, owners).T  # (4, choices)
        centres, steps, (_, channels, count) = take(grid[0].T, cells).T, take(grid[1], cells), sides.shape

        rows = images * channels + ops.arange(channels, dtype=ms.int32).reshape(channels, 1)
        chances = self.head.distributions(take(sides.reshape(-1), rows * count + cells).expand_dims(0))
        box_term = ((1 - complete_iou(self._boxes(chances, centres, steps), ops.unstack(box))) * weights).sum()
        wanted = take(logits.reshape(-1), (images * self.head.nc + classes) * count + cells)
        class_term = total(self.softplus(logits)) - (wanted * weights).sum()
        # Each side's distance is shared between the two nearest bins.
        offsets, halves = box[:2] - centres, box[2:] * 0.5
        lengths = ops.minimum(ops.relu(ops.concat((halves - offsets, halves + offsets)) / steps), self.head.bins - 1.01)
        shares = ops.relu(1 - ops.abs(lengths.expand_dims(1) - self.head.bin_numbers))
        side_term = total(shares * weights * ops.log(chances + LEAST_CHANCE)) / -4
        return ops.stack((box_term, class_term, side_term)) / ops.maximum(weights.sum(), 1.0)
