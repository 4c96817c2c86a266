"""YOLOX's loss: SimOTA assignment, squared IoU, and an L1 term that starts late in the run."""

import numpy as np

from mindyolo.config.losses import LossConfig
from mindyolo.losses.assigners import as_columns, assigned_labels, class_costs, one_hot, sim_ota, split_labels
from mindyolo.losses.base import Loss, LossContext, Maps, TargetTensors
from mindyolo.losses.bce import CrossEntropy
from mindyolo.losses.iou import LARGEST_EXPONENT, iou
from mindyolo.models.heads.base import cells_of
from mindyolo.models.heads.yolox import YOLOXHead
from mindyolo.runtime.ms import Parameter, Tensor, ms, ops
from mindyolo.tasks.detect.targets import padded_labels

_RADIUS = 1.5  # cells around a box's centre
_OFF_CENTRE = 1000.0  # the cost of a cell that is not both in the box and near its centre


class YOLOXLoss(Loss):
    item_names = ("lbox", "lobj", "lcls", "lboxl1")
    target_names = ("labels",)

    def __init__(self, config: LossConfig, head: YOLOXHead, context: LossContext) -> None:
        per_image = 1 / (config.mean_over or 1)
        super().__init__(padded_labels, (config.box, config.obj, config.cls, 1.0), per_image)
        self.head = head
        self.max_cells = config.num_candidate_ota
        self.first_l1_epoch = context.first_l1_epoch
        self.bce = CrossEntropy(1, 0)
        # A value in the graph, so that the switch needs no new compilation.
        self.l1_weight = Parameter(Tensor(np.float32(self._uses_l1(1))), name="loss.l1_weight", requires_grad=False)
        self._epoch = 1

    def _uses_l1(self, epoch: int) -> bool:
        return self.first_l1_epoch is not None and epoch >= self.first_l1_epoch

    def begin_epoch(self, epoch: int) -> None:
        if self._uses_l1(epoch) != self._uses_l1(self._epoch):
            ops.assign(self.l1_weight, Tensor(np.float32(self._uses_l1(epoch))))
        self._epoch = epoch

    def construct(self, outputs: Maps, targets: TargetTensors) -> Tensor:
        labels = targets["labels"]
        raw, objectness, logits = self.head.parts(outputs)
        centres, steps = cells_of(self.head.by_name(outputs)["boxes"], self.head.strides)
        box_centres, box_sizes = self.head.boxes(raw, centres, steps, LARGEST_EXPONENT)
        predicted = as_columns(box_centres, box_sizes)

        valid, true_classes, true_boxes = split_labels(labels)
        x, y, width, height = true_boxes
        dx = ops.abs(centres[0] - x)
        dy = ops.abs(centres[1] - y)
        valid = ops.cast(valid, ms.float32)
        inside = ops.cast(ops.logical_and(dx < width / 2, dy < height / 2), ms.float32) * valid
        near = ops.cast(ops.maximum(dx, dy) < steps * _RADIUS, ms.float32)
        # A box may take a cell that is in any box. If it is too small to hold a cell's centre, also one near it.
        in_any_box = inside.amax(1, True)
        holds_no_cell = 1 - inside.amax(2, True)
        allowed = ops.maximum(in_any_box, near * holds_no_cell) * valid
        costs = class_costs(ops.stop_gradient(objectness), ops.stop_gradient(logits), true_classes)
        costs = costs + (1 - inside * near) * _OFF_CENTRE
        overlaps = iou(ops.stop_gradient(predicted), true_boxes)
        assigned, owners = ops.stop_gradient(sim_ota(overlaps, costs, allowed, self.max_cells))
        weights = assigned.expand_dims(1)
        classes, box = assigned_labels(labels, owners)

        overlap = iou(predicted, box)
        box_term = ((1 - ops.square(overlap)) * weights).sum()
        class_targets = one_hot(classes, self.head.nc) * ops.stop_gradient(overlap)
        class_term = (self.bce(logits, class_targets).sum(1, keepdims=True) * weights).sum()
        offsets = (ops.concat(box[:2], 1) - centres) / steps + 0.5
        log_sizes = ops.log(ops.concat(box[2:], 1) / steps + 1e-8)
        raw_targets = ops.concat((offsets, log_sizes), 1)
        l1_term = (ops.abs(raw - raw_targets) * weights).sum() * self.l1_weight
        objectness_term = self.bce(objectness, weights).sum()
        items = ops.stack((box_term, objectness_term, class_term, l1_term))
        return items * self.gain_vector / ops.maximum(assigned.sum(), 1.0)
