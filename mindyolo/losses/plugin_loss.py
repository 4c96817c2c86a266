"""Runs a user's registered loss."""

from mindyolo.config import registry
from mindyolo.config.losses import LossConfig
from mindyolo.errors import InputError
from mindyolo.losses.base import Loss, Maps, TargetTensors
from mindyolo.losses.distillation import ITEM_NAMES
from mindyolo.metrics.records import NOT_LOSSES
from mindyolo.models.heads import Head
from mindyolo.runtime.ms import Tensor, ops
from mindyolo.tasks.detect.targets import WithLabels

_RESERVED_NAMES = (*NOT_LOSSES, "loss", *ITEM_NAMES)


class RegisteredLoss(Loss):
    """The user's loss sees the outputs, the labels and the items of the family's loss, which it may keep or drop."""

    def __init__(self, config: LossConfig, head: Head, standard: Loss) -> None:
        super().__init__(WithLabels(standard.target_builder), standard.gains, standard.per_image)
        self.label = config.name
        self.standard = standard
        self.own = registry.LOSSES[self.label](head.nc, list(head.strides), **config.options)
        self.item_names = tuple(getattr(self.own, "item_names", ()))
        distinct = set(self.item_names)
        if not distinct or len(distinct) < len(self.item_names) or distinct.intersection(_RESERVED_NAMES):
            reserved = ", ".join(_RESERVED_NAMES)
            raise InputError(f"{self.label} needs item_names: a different name for each value, and none of {reserved}.")
        if self.own.trainable_params():
            raise InputError(f"{self.label} has weights of its own, which would not be trained. Put them in a layer.")
        self.target_names = standard.target_names
        if "labels" not in self.target_names:
            self.target_names = (*self.target_names, "labels")
        self.item_count = len(self.item_names)

    @property
    def named_gains(self) -> dict[str, float]:
        return self.standard.named_gains

    def begin_epoch(self, epoch: int) -> None:
        self.standard.begin_epoch(epoch)

    def construct(self, outputs: Maps, targets: TargetTensors) -> Tensor:
        standard_items = ops.unstack(self.standard(outputs, targets))
        items = self.own(outputs, targets["labels"], standard_items)
        if len(items) != self.item_count:
            raise ValueError(f"{self.label} must return a tuple with a value for each of its item_names.")
        return ops.stack(items)
