"""Knowledge distillation: the loss of a student for differing from its teacher, cell by cell.

Both terms are 0 where the two agree. A box counts by the square of the teacher's confidence in it, so
background and an untrained teacher teach no boxes.
"""

import pkgutil
from collections.abc import Mapping

import numpy as np

from mindyolo.config.families import family_of_head
from mindyolo.losses.base import Maps
from mindyolo.losses.bce import MIN_PROB, level_balance
from mindyolo.losses.iou import Box, complete_iou
from mindyolo.models.heads import Head
from mindyolo.models.heads.anchored import YOLOv5Head
from mindyolo.models.heads.base import cells_of, in_a_row
from mindyolo.models.heads.distribution import DistributionHead
from mindyolo.runtime.ms import Tensor, ms, nn, ops
from mindyolo.runtime.operators import total

ITEM_NAMES = ("tbox", "tcls")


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


class AnchorDistillLoss(DistillLoss):
    def __init__(self, head: YOLOv5Head, gains: Mapping[str, float], gain: float) -> None:
        super().__init__(gains, gain)
        self.shape = (head.anchor_count, head.columns, -1)
        self.head = head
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
        own_maps = self.head.by_name(outputs)["predictions"]
        their_maps = self.head.by_name(taught)["predictions"]
        items: Maps = ()
        for level in range(self.levels):
            batch = own_maps[level].shape[0]
            own = own_maps[level].reshape(batch, *self.shape)
            theirs = their_maps[level].reshape(batch, *self.shape)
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


class DistributionDistillLoss(DistillLoss):
    """On the pair of branches that predicts."""

    def __init__(self, head: DistributionHead, gains: Mapping[str, float], gain: float) -> None:
        super().__init__(gains, gain)
        self.head = head

    def _boxes(self, probs: Tensor, centres: Tensor, steps: Tensor) -> Box:
        middles, sizes = self.head.boxes(self.head.distances(probs), centres, steps)
        return (*ops.unstack(middles, 1), *ops.unstack(sizes, 1))

    def construct(self, outputs: Maps, taught: Maps) -> Tensor:
        own_maps = self.head.by_name(outputs)
        their_maps = self.head.by_name(taught)
        least = outputs[0].shape[0] * 1.0
        own = self.head.distributions(in_a_row(own_maps["boxes"]))
        theirs = self.head.distributions(in_a_row(their_maps["boxes"]))
        logits = in_a_row(own_maps["classes"])
        their_logits = in_a_row(their_maps["classes"])
        confidence = ops.sigmoid(ops.amax(their_logits, 1))
        weights = ops.square(confidence) / ops.maximum(total(ops.square(confidence)), least)
        centres, steps = cells_of(own_maps["boxes"], self.head.strides)
        apart = 1 - complete_iou(self._boxes(own, centres, steps), self._boxes(theirs, centres, steps))
        sides = (theirs * (ops.log(theirs + MIN_PROB) - ops.log(own + MIN_PROB))).sum(2).mean(1)
        score = total(self.divergence(logits, their_logits)) / ops.maximum(total(confidence), least)
        return ops.stack((total((apart * self.box + sides * self.dfl) * weights), score * self.cls))


def mismatch(student: Head, teacher: Head) -> str:
    """Why the two cannot be compared cell by cell; empty if they can."""
    family = family_of_head(student)
    if not family.distill_loss:
        return f"the student has a {type(student).__name__}, and distillation is not built for {family.name}"
    if family_of_head(teacher).name not in family.teachers:
        return f"it has a {type(teacher).__name__}, and this student needs a teacher of {' or '.join(family.teachers)}"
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


def create_distill_loss(head: Head, gains: Mapping[str, float], gain: float) -> DistillLoss:
    loss: DistillLoss = pkgutil.resolve_name(family_of_head(head).distill_loss)(head, gains, gain)
    return loss
