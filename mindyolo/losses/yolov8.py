"""The loss of YOLOv8, v9, v10 and YOLO11: task-aligned assignment, CIoU, and a distribution for each side."""

from mindyolo.config.schema import Config
from mindyolo.losses.assigners import task_aligned
from mindyolo.losses.base import Loss
from mindyolo.losses.bce import MIN_PROB
from mindyolo.losses.iou import Box, aspect_angle, complete_iou
from mindyolo.models.heads.base import cells_of, in_a_row
from mindyolo.models.heads.distribution import DistributionHead
from mindyolo.runtime.ms import Tensor, ms, ops
from mindyolo.runtime.operators import gather, total
from mindyolo.tasks.detect.targets import packed_labels

_AUXILIARY = 0.25  # the weight of YOLOv9's second path


def _rounded(values: Tensor) -> Tensor:
    return ops.cast(ops.cast(values, ms.float16), ms.float32)


class YOLOv8Loss(Loss):
    item_names = ("lbox", "lcls", "dfl")

    def __init__(self, config: Config, head: DistributionHead) -> None:
        rule = config.loss
        super().__init__(packed_labels, (rule.box, rule.cls, rule.dfl))
        self.head = head
        self.levels = head.levels
        most = rule.tal_topk
        self.pairs = self.assignments(most)
        self.rescales = head.options.target == "Ascend"
        self.rounds = rule.round_distances
        self.softplus = ops.Softplus()

    def assignments(self, topk: int) -> tuple[tuple[int, float], ...]:
        """For each pair of branches of the head: the cells that a box is assigned, and the pair's weight."""
        return ((topk, 1.0),)

    def construct(self, outputs: tuple[Tensor, ...], numbers: Tensor, boxes: Tensor, by_image: Tensor) -> Tensor:
        """The arrays are described at packed_labels."""
        centres, steps = cells_of(outputs, self.head.strides)
        x, y, width, height = ops.unstack(boxes.expand_dims(2))
        across = width * 0.5 - ops.abs(centres[0] - x)
        down = height * 0.5 - ops.abs(centres[1] - y)
        grid = centres, steps, ops.sign(ops.relu(across) * ops.relu(down))
        items = ops.zeros_like(self.gain_vector)
        for index in range(len(self.pairs)):
            maps = outputs[2 * self.levels * index : 2 * self.levels * (index + 1)]
            (most, weight) = self.pairs[index]
            items = items + self._pair(maps, (numbers, boxes, by_image), grid, most) * weight
        return items * self.gain_vector

    def _boxes(self, probs: Tensor, centres: Tensor, steps: Tensor) -> Box:
        """Four (batch, cells) tensors."""
        distances = _rounded(self.head.distances(_rounded(probs))) if self.rounds else self.head.distances(probs)
        middles, sizes = self.head.boxes(distances, centres, steps)
        return (*ops.unstack(middles, 1), *ops.unstack(sizes, 1))

    def _assign(
        self, sides: Tensor, logits: Tensor, labels: tuple[Tensor, ...], grid: tuple[Tensor, ...], most: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        (numbers, boxes, by_image) = labels
        (centres, steps, inside) = grid
        images, classes = ops.unstack(numbers)
        every = self._boxes(self.head.distributions(sides), centres, steps)
        x, y, width, height = every
        predicted = gather(x, images), gather(y, images), gather(width, images), gather(height, images)
        overlaps = complete_iou(predicted, ops.unstack(boxes.expand_dims(2)), gather(aspect_angle(every), images))
        scores = ops.sigmoid(gather(logits.reshape(-1, logits.shape[2]), images * self.head.nc + classes))
        return task_aligned(ops.relu(overlaps) * inside, scores, images, by_image, most, self.rescales)

    def _pair(
        self, maps: tuple[Tensor, ...], labels: tuple[Tensor, ...], grid: tuple[Tensor, ...], most: int
    ) -> Tensor:
        """Only the chosen cells are gathered for the box terms, so their gradient never touches the rest."""
        sides = in_a_row(maps[: self.levels])
        logits = in_a_row(maps[self.levels :])
        found = ops.stop_gradient(self._assign(ops.stop_gradient(sides), ops.stop_gradient(logits), labels, grid, most))
        cells = found[0].reshape(-1)
        owners = found[1].reshape(-1)
        weights = found[2].reshape(-1)
        images = gather(labels[0][0], owners)
        classes = gather(labels[0][1], owners)
        box = gather(labels[1].T, owners).T  # (4, choices)
        centres = gather(grid[0].T, cells).T
        steps = gather(grid[1], cells)
        (_, channels, count) = sides.shape

        rows = images * channels + ops.arange(channels, dtype=ms.int32).reshape(channels, 1)
        probs = self.head.distributions(gather(sides.reshape(-1), rows * count + cells).expand_dims(0))
        box_term = ((1 - complete_iou(self._boxes(probs, centres, steps), ops.unstack(box))) * weights).sum()
        wanted = gather(logits.reshape(-1), (images * self.head.nc + classes) * count + cells)
        class_term = total(self.softplus(logits)) - (wanted * weights).sum()
        # Each side's distance is shared between the two nearest bins.
        offsets = box[:2] - centres
        halves = box[2:] * 0.5
        lengths = ops.minimum(ops.relu(ops.concat((halves - offsets, halves + offsets)) / steps), self.head.bins - 1.01)
        shares = ops.relu(1 - ops.abs(lengths.expand_dims(1) - self.head.bin_numbers))
        side_term = total(shares * weights * ops.log(probs + MIN_PROB)) / -4
        return ops.stack((box_term, class_term, side_term)) / ops.maximum(weights.sum(), 1.0)


class YOLOv9Loss(YOLOv8Loss):
    def assignments(self, topk: int) -> tuple[tuple[int, float], ...]:
        return (topk, 1.0), (topk, _AUXILIARY)


class YOLOv10Loss(YOLOv8Loss):
    def assignments(self, topk: int) -> tuple[tuple[int, float], ...]:
        return (1, 1.0), (topk, 1.0)
