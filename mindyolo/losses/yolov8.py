"""The loss of YOLOv8, v9, v10 and YOLO11: task-aligned assignment, CIoU, and the distribution focal loss (DFL)."""

from mindyolo.config.losses import LossConfig
from mindyolo.losses.assigners import task_aligned
from mindyolo.losses.base import Loss, LossContext, Maps, TargetTensors
from mindyolo.losses.bce import MIN_PROB
from mindyolo.losses.iou import Box, aspect_angle, complete_iou
from mindyolo.models.heads.base import cells_of, flatten_levels
from mindyolo.models.heads.distribution import DistributionHead
from mindyolo.runtime.ms import Tensor, ms, ops
from mindyolo.runtime.operators import gather, total
from mindyolo.tasks.detect.targets import packed_labels

_AUXILIARY = 0.25  # the weight of YOLOv9's second path
Branch = tuple[str, str, int, float]
"""The names of its box maps and class maps, the cells that it assigns to a box, and its weight in the loss."""
Grid = tuple[Tensor, Tensor, Tensor]
"""The cells' (2, cells) centres and (cells,) strides, and a (boxes, cells) table of 1 where a cell is in a box."""
Assignment = tuple[Tensor, Tensor, Tensor, Tensor]
"""For each choice of a cell: its image, the cell, the box that owns it, and its weight, which is 0 if unused."""


def _rounded(values: Tensor) -> Tensor:
    return ops.cast(ops.cast(values, ms.float16), ms.float32)


class YOLOv8Loss(Loss):
    """A task with more to learn about each object derives from it, and overrides `extra_items`."""

    item_names: tuple[str, ...] = ("lbox", "lcls", "dfl")
    target_names: tuple[str, ...] = ("images", "classes", "boxes", "by_image")

    def __init__(self, config: LossConfig, head: DistributionHead, context: LossContext) -> None:
        super().__init__(packed_labels, (config.box, config.cls, config.dfl, *self.extra_gains(config)))
        self.head = head
        self.branches = self.list_branches(config.tal_topk)
        self.rescales = head.options.target == "Ascend"
        self.rounds = config.round_distances
        self.softplus = ops.Softplus()

    def list_branches(self, topk: int) -> tuple[Branch, ...]:
        return (("boxes", "classes", topk, 1.0),)

    def extra_gains(self, config: LossConfig) -> tuple[float, ...]:
        """One for each of `extra_items`."""
        return ()

    def extra_items(self, maps: dict[str, Maps], assignment: Assignment, targets: TargetTensors) -> tuple[Tensor, ...]:
        """Further loss items, each a sum over the assigned cells. The caller divides by the sum of the weights."""
        return ()

    def inside(self, centres: Tensor, targets: TargetTensors) -> Tensor:
        """(boxes, cells): 1 where a cell's centre lies in a box. A box is assigned only such cells."""
        x, y, width, height = ops.unstack(targets["boxes"].expand_dims(2))
        across = width * 0.5 - ops.abs(centres[0] - x)
        down = height * 0.5 - ops.abs(centres[1] - y)
        return ops.sign(ops.relu(across) * ops.relu(down))

    def overlap(self, predicted: Box, targets: TargetTensors) -> Tensor:
        """(boxes, cells): the CIoU of each box with the (batch, cells) predictions of its image."""
        images = targets["images"]
        x, y, width, height = predicted
        of_image = (gather(x, images), gather(y, images), gather(width, images), gather(height, images))
        true_boxes = ops.unstack(targets["boxes"].expand_dims(2))
        return complete_iou(of_image, true_boxes, gather(aspect_angle(predicted), images))

    def construct(self, outputs: Maps, targets: TargetTensors) -> Tensor:
        maps = self.head.by_name(outputs)
        centres, steps = cells_of(maps["boxes"], self.head.strides)
        grid = (centres, steps, self.inside(centres, targets))
        items = ops.zeros_like(self.gain_vector)
        for box_maps, class_maps, topk, weight in self.branches:
            sides = flatten_levels(maps[box_maps])
            logits = flatten_levels(maps[class_maps])
            assignment = self._assign(ops.stop_gradient(sides), ops.stop_gradient(logits), targets, grid, topk)
            sums = self._items(sides, logits, assignment, targets, grid) + self.extra_items(maps, assignment, targets)
            items = items + ops.stack(sums) / ops.maximum(assignment[3].sum(), 1.0) * weight
        return items * self.gain_vector

    def _boxes(self, probs: Tensor, centres: Tensor, steps: Tensor) -> Box:
        """Four (batch, cells) tensors."""
        distances = _rounded(self.head.distances(_rounded(probs))) if self.rounds else self.head.distances(probs)
        middles, sizes = self.head.boxes(distances, centres, steps)
        return (*ops.unstack(middles, 1), *ops.unstack(sizes, 1))

    def _assign(self, sides: Tensor, logits: Tensor, targets: TargetTensors, grid: Grid, topk: int) -> Assignment:
        centres, steps, inside = grid
        images = targets["images"]
        predicted = self._boxes(self.head.distributions(sides), centres, steps)
        overlaps = ops.relu(self.overlap(predicted, targets)) * inside
        scores = ops.sigmoid(gather(logits.reshape(-1, logits.shape[2]), images * self.head.nc + targets["classes"]))
        cells, owners, weights = ops.stop_gradient(
            task_aligned(overlaps, scores, images, targets["by_image"], topk, self.rescales)
        )
        owners = owners.reshape(-1)
        return gather(images, owners), cells.reshape(-1), owners, weights.reshape(-1)

    def _items(
        self, sides: Tensor, logits: Tensor, assignment: Assignment, targets: TargetTensors, grid: Grid
    ) -> tuple[Tensor, ...]:
        """Only the assigned cells are gathered for the box terms, so their gradient never touches the rest."""
        images, cells, owners, weights = assignment
        classes = gather(targets["classes"], owners)
        box = gather(targets["boxes"].T, owners).T  # (4, choices)
        centres = gather(grid[0].T, cells).T
        steps = gather(grid[1], cells)
        _, channels, count = sides.shape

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
        dfl_term = total(shares * weights * ops.log(probs + MIN_PROB)) / -4
        return box_term, class_term, dfl_term


class YOLOv9Loss(YOLOv8Loss):
    """The main path, and the auxiliary one."""

    def list_branches(self, topk: int) -> tuple[Branch, ...]:
        return ("boxes", "classes", topk, 1.0), ("auxiliary_boxes", "auxiliary_classes", topk, _AUXILIARY)


class YOLOv10Loss(YOLOv8Loss):
    """The one-to-one head, and the one-to-many head."""

    def list_branches(self, topk: int) -> tuple[Branch, ...]:
        return ("boxes", "classes", 1, 1.0), ("auxiliary_boxes", "auxiliary_classes", topk, 1.0)
