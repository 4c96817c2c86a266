"""YOLOv4's loss: GIoU and BCE, summed over the matches. A good prediction that was not matched is ignored."""

import numpy as np

from mindyolo.config.losses import LossConfig
from mindyolo.losses.assigners import split_labels
from mindyolo.losses.base import Loss, LossContext, Maps, TargetTensors
from mindyolo.losses.bce import CrossEntropy
from mindyolo.losses.iou import LARGEST_EXPONENT, generalised_iou, iou
from mindyolo.losses.yolov5 import matched_outputs
from mindyolo.models.heads.anchored import YOLOv4Head
from mindyolo.runtime.ms import Tensor, ms, ops
from mindyolo.tasks.detect.targets import OverlapMatcher

_DIVISOR = 8  # upstream's, which the recipes' learning rate and optimizer.loss_scale are tuned to


class YOLOv4Loss(Loss):
    item_names = ("lbox", "lobj", "lcls")
    target_names = ("planes", "cells", "classes", "valid", "sets_objectness", "boxes", "labels")

    def __init__(self, config: LossConfig, head: YOLOv4Head, context: LossContext) -> None:
        matcher = OverlapMatcher(head.anchor_sizes.astype(float), head.strides, config.iou_threshold)
        per_image = 1 / (config.mean_over or 1) / _DIVISOR
        super().__init__(matcher, (config.box, config.obj, config.cls), per_image)
        self.head = head
        self.ignore_threshold = config.ignore_threshold
        self.smoothing = config.label_smoothing
        self.class_ids = Tensor(np.arange(head.nc, dtype=np.int32).reshape(-1, 1, 1))
        self.bce = CrossEntropy(1, 0)
        self.softplus = ops.Softplus()

    def construct(self, outputs: Maps, targets: TargetTensors) -> Tensor:
        maps = self.head.by_name(outputs)["predictions"]
        labels = targets["labels"]
        batch = labels.shape[0]
        valid_boxes, _, true_boxes = split_labels(labels)
        decoded: tuple[Tensor, ...] = ()
        background = ops.zeros((), ms.float32)
        for level in range(self.head.levels):
            _, _, height, width = maps[level].shape
            boxes = self.head.boxes(maps[level], level, LARGEST_EXPONENT)
            columns = ops.stop_gradient(boxes).transpose(0, 2, 1, 3, 4).reshape(batch, 4, -1)
            overlaps = iou(ops.split(columns, 1, 1), true_boxes)
            best_overlap = (overlaps * ops.cast(valid_boxes, ms.float32)).amax(1)
            logits = maps[level].reshape(batch, -1, self.head.columns, height, width)[:, :, 4:5]
            not_ignored = ops.cast(best_overlap < self.ignore_threshold, ms.float32).reshape(logits.shape)
            as_background = self.softplus(logits) * not_ignored
            background = background + as_background.sum()
            boxes_and_cost = ops.concat((boxes, as_background), 2).reshape(batch, -1, height, width)
            decoded = (*decoded, boxes_and_cost)

        planes = targets["planes"]
        cells = targets["cells"]
        matched = matched_outputs(maps, planes, cells, self.head.columns)
        predicted = matched_outputs(decoded, planes, cells, 5)  # the box, and what it has cost as background
        valid = targets["valid"]
        overlap = generalised_iou(ops.unstack(predicted[:4]), ops.unstack(targets["boxes"]))
        box = 2 * ((1 - overlap) * valid).sum()
        # A matched cell's background term is replaced by that of an object.
        correction = self.softplus(-matched[4]) - predicted[4]
        objectness = background + (correction * targets["sets_objectness"]).sum()
        classification = ops.zeros_like(box)
        if self.head.nc > 1:
            one_hot = ops.cast(targets["classes"] == self.class_ids, ms.float32)
            class_targets = one_hot * (1 - self.smoothing) + self.smoothing / 2
            classification = (self.bce(matched[5:], class_targets).sum(0) * valid).sum()
        return ops.stack((box, objectness, classification)) * self.gain_vector / batch
