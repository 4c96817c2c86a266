"""YOLOv4's loss: sums over the matches, and no penalty on a good prediction that was not matched."""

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

_DIVISOR = 8  # upstream's, which the recipes' rate and optimizer.loss_scale are tuned to


class YOLOv4Loss(Loss):
    item_names = ("lbox", "lobj", "lcls")
    target_names = ("planes", "cells", "classes", "valid", "sets_objectness", "boxes", "labels")

    def __init__(self, config: LossConfig, head: YOLOv4Head, context: LossContext) -> None:
        matcher = OverlapMatcher(head.anchor_sizes.astype(float), head.strides, config.iou_threshold)
        super().__init__(matcher, (config.box, config.obj, config.cls), 1 / (config.mean_over or 1) / _DIVISOR)
        self.head = head
        self.ignore_threshold = config.ignore_threshold
        self.smoothing = config.label_smoothing
        self.class_numbers = Tensor(np.arange(head.nc, dtype=np.int32).reshape(-1, 1, 1))
        self.entropy = CrossEntropy(1, 0)
        self.softplus = ops.Softplus()

    def construct(self, outputs: Maps, targets: TargetTensors) -> Tensor:
        maps = self.head.by_name(outputs)["predictions"]
        labels = targets["labels"]
        batch = labels.shape[0]
        (real_boxes, _, true_boxes) = split_labels(labels)
        decoded: tuple[Tensor, ...] = ()
        background = ops.zeros((), ms.float32)
        for level in range(self.head.levels):
            _, _, height, width = maps[level].shape
            boxes = self.head.boxes(maps[level], level, LARGEST_EXPONENT)
            columns = ops.stop_gradient(boxes).transpose(0, 2, 1, 3, 4).reshape(batch, 4, -1)
            best = (iou(ops.split(columns, 1, 1), true_boxes) * ops.cast(real_boxes, ms.float32)).amax(1)
            logits = maps[level].reshape(batch, -1, self.head.columns, height, width)[:, :, 4:5]
            counted = ops.cast(best < self.ignore_threshold, ms.float32).reshape(logits.shape)
            as_background = self.softplus(logits) * counted
            background = background + as_background.sum()
            decoded = (*decoded, ops.concat((boxes, as_background), 2).reshape(batch, -1, height, width))

        planes = targets["planes"]
        cells = targets["cells"]
        matched = matched_outputs(maps, planes, cells, self.head.columns)
        found = matched_outputs(decoded, planes, cells, 5)  # the box, and what it has cost as background
        real = targets["valid"]
        sets_objectness = targets["sets_objectness"]
        box = 2 * ((1 - generalised_iou(ops.unstack(found[:4]), ops.unstack(targets["boxes"]))) * real).sum()
        objectness = background + ((self.softplus(-matched[4]) - found[4]) * sets_objectness).sum()
        classification = ops.zeros_like(box)
        if self.head.nc > 1:
            wanted = (
                ops.cast(targets["classes"] == self.class_numbers, ms.float32) * (1 - self.smoothing)
                + self.smoothing / 2
            )
            classification = (self.entropy(matched[5:], wanted).sum(0) * real).sum()
        return ops.stack((box, objectness, classification)) * self.gain_vector / batch
