"""What a student loses by differing from its teacher, cell by cell. Both terms are 0 where the two agree.

A box counts by the square of the teacher's confidence in it, so background and an untrained teacher teach no boxes.
"""

from collections.abc import Mapping

import numpy as np

from mindyolo.losses.bce import MIN_PROB
from mindyolo.losses.iou import Box, complete_iou
from mindyolo.losses.yolov5 import level_balance
from mindyolo.models.heads import Head
from mindyolo.models.heads.anchored import YOLOv5Head
from mindyolo.models.heads.base import cells_of, in_a_row
from mindyolo.models.heads.distribution import DistributionHead, YOLOv10Head
from mindyolo.runtime.ms import Tensor, ms, nn, ops
from mindyolo.runtime.operators import total

ITEM_NAMES = ("tbox", "tcls")
Maps = tuple[Tensor, ...]


class DistillLoss(nn.Cell):
    """Called with the student's maps and the teacher's, it gives the items."""

    def __init__(self, gains: Mapping[str, float], gain: float) -> None:
        """`gains` are those of the student's loss, so that teacher and labels pull about as hard."""
        super().__init__(auto_prefix=False)
        self.box, self.cls, self.obj, self.dfl = (gain * gains.get(key, 0) for key in ("lbox", "lcls", "lobj", "dfl"))
        self.softplus = ops.Softplus()

    def divergence(self, logits: Tensor, taught: Tensor) -> Tensor:
        """Kullback-Leibler's, of yes-or-no answers."""
        return self.softplus(logits) - self.softplus(taught) - (logits - taught) * ops.sigmoid(taught)


class _ByAnchor(DistillLoss):
    def __init__(self, head: YOLOv5Head, gains: Mapping[str, float], gain: float) -> None:
        super().__init__(gains, gain)
        self.shape = (head.anchor_count, head.columns, -1)
        self.levels = head.levels
        self.balance = level_balance(head.levels)
        self.has_classes = head.nc > 1
        in_cells = (sizes / stride for sizes, stride in zip(head.anchor_sizes, head.strides, strict=True))
        self.anchors = tuple(Tensor(sizes[..., None], ms.float32) for sizes in in_cells)

    def _boxes(self, values: Tensor, level: int) -> Box:
        doubled = ops.sigmoid(values[:, :, :4]) * 2
        return (
            *ops.unstack(doubled[:, :, :2], 2),
            *ops.unstack(ops.square(doubled[:, :, 2:]) * self.anchors[level], 2),
        )

    def construct(self, outputs: Maps, taught: Maps) -> Tensor:
        items: Maps = ()
        for level in range(self.levels):
            batch = outputs[level].shape[0]
            own = outputs[level].reshape(batch, *self.shape)
            theirs = taught[level].reshape(batch, *self.shape)
            weights = ops.square(ops.sigmoid(theirs[:, :, 4]))
            weights = weights / ops.maximum(total(weights), batch * 1.0)
            box = total((1 - complete_iou(self._boxes(own, level), self._boxes(theirs, level))) * weights)
            score = total(self.divergence(own[:, :, 4], theirs[:, :, 4])) * (
                self.obj * self.balance[level] / weights.size
            )
            if self.has_classes:
                score = score + total(self.divergence(own[:, :, 5:], theirs[:, :, 5:]).mean(2) * weights) * self.cls
            items = (*items, ops.stack((box * self.box, score)))
        return ops.stack(items).sum(0)


class _ByDistribution(DistillLoss):
    """On the pair of branches that predicts."""

    def __init__(self, head: DistributionHead, gains: Mapping[str, float], gain: float) -> None:
        super().__init__(gains, gain)
        self.head = head
        self.levels = head.levels

    def _boxes(self, probs: Tensor, centres: Tensor, steps: Tensor) -> Box:
        middles, sizes = self.head.boxes(self.head.distances(probs), centres, steps)
        return (*ops.unstack(middles, 1), *ops.unstack(sizes, 1))

    def construct(self, outputs: Maps, taught: Maps) -> Tensor:
        levels = self.levels
        least = outputs[0].shape[0] * 1.0
        own = self.head.distributions(in_a_row(outputs[:levels]))
        theirs = self.head.distributions(in_a_row(taught[:levels]))
        logits = in_a_row(outputs[levels : 2 * levels])
        their_logits = in_a_row(taught[levels : 2 * levels])
        confidence = ops.sigmoid(ops.amax(their_logits, 1))
        weights = ops.square(confidence) / ops.maximum(total(ops.square(confidence)), least)
        centres, steps = cells_of(outputs, self.head.strides)
        apart = 1 - complete_iou(self._boxes(own, centres, steps), self._boxes(theirs, centres, steps))
        sides = (theirs * (ops.log(theirs + MIN_PROB) - ops.log(own + MIN_PROB))).sum(2).mean(1)
        score = total(self.divergence(logits, their_logits)) / ops.maximum(total(confidence), least)
        return ops.stack((total((apart * self.box + sides * self.dfl) * weights), score * self.cls))


def _kind(head: Head) -> str:
    if isinstance(head, DistributionHead):
        return "YOLOv10" if isinstance(head, YOLOv10Head) else "YOLOv8, v9 or YOLO11"
    return "YOLOv3, v5 or v7" if isinstance(head, YOLOv5Head) else ""


def mismatch(student: Head, teacher: Head) -> str:
    """Why the two cannot be compared cell by cell; empty if they can."""
    if not _kind(student):
        return f"the student has a {type(student).__name__}, and distillation is not built for YOLOv4 or YOLOX"
    if _kind(student) != _kind(teacher):
        return f"it has a {type(teacher).__name__}, and this student needs a teacher of {_kind(student)}"
    for what, own, theirs in (
        ("strides", student.strides, teacher.strides),
        ("classes", student.nc, teacher.nc),
        ("reg_max", getattr(student, "bins", 0), getattr(teacher, "bins", 0)),
    ):
        if own != theirs:
            return f"it has {what} {theirs}, and the student {own}. Give both the same"
    own = student.anchor_sizes
    theirs = teacher.anchor_sizes
    if own.shape != theirs.shape or not np.allclose(own, theirs):
        return f"its anchors are not the student's. Set network.anchors to {theirs.reshape(len(theirs), -1).tolist()}"
    return ""


def create_distill_loss(head: Head, gains: Mapping[str, float], gain: float) -> nn.Cell:
    kind: type = _ByAnchor if isinstance(head, YOLOv5Head) else _ByDistribution
    return kind(head, gains, gain)
