"""The `loss` section. It has the keys of every loss; each loss reads some of them."""

from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from mindyolo.config.base import Section
from mindyolo.config.families import FAMILY_BY_LOSS
from mindyolo.config.values import Share


class LossConfig(Section):
    """Loss"""

    name: str = "YOLOv5Loss"
    """The loss: that of the network's family when absent, or a registered one."""
    box: NonNegativeFloat = 0.05
    """Gain of the box term. When absent, 7.5 from YOLOv8 on, 10 for YOLOv4 and 5 for YOLOX."""
    obj: NonNegativeFloat = 1.0
    """Gain of the objectness term."""
    cls: NonNegativeFloat = 0.5
    """Gain of the class term. When absent, 1 for YOLOv4 and YOLOX."""
    dfl: NonNegativeFloat = 1.5
    """From YOLOv8 on: gain of the distribution term."""
    scale_gains: bool = False
    """YOLOv3, v5, v7: scale the gains by class count, level count and image size, as the original YOLOv5 does."""
    anchor_t: Annotated[float, Field(gt=1)] = 4.0
    """YOLOv3, v5, v7: a box matches an anchor when no side ratio reaches this."""
    label_smoothing: Share = 0.0
    """YOLOv3 to v7: class targets become 1 - e/2 and e/2."""
    fl_gamma: NonNegativeFloat = 0.0
    """YOLOv3, v5, v7: focal-loss exponent; 0 is plain cross-entropy."""
    cls_pw: PositiveFloat = 1.0
    """YOLOv3, v5, v7: weight of positives in the class term."""
    obj_pw: PositiveFloat = 1.0
    """YOLOv3, v5, v7: weight of positives in the objectness term."""
    tal_topk: PositiveInt = 10
    """From YOLOv8 on: the most cells that a box is assigned."""
    round_distances: bool = False
    """From YOLOv8 on: round the predicted sides to float16, as upstream does."""
    ignore_threshold: Share = 0.7
    """YOLOv4: a prediction that overlaps a box by this much is not counted as background."""
    iou_threshold: Share = 0.213
    """YOLOv4: a box matches its best anchor, and each that it overlaps by more than this."""
    num_candidate_ota: PositiveInt = 10
    """YOLOX: the most cells that a box is assigned."""
    use_l1: bool | Literal["last_stage"] = False
    """YOLOX: add the L1 term; last_stage adds it in train_transforms' last stage, or the run's last 5%."""
    mean_over: PositiveInt | None = None
    """YOLOv4, YOLOX: the gradient is a sum of means over this many images. When absent, the run's batch on a rank."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Arguments of a registered loss."""
    reg_max: Any = Field(None, exclude=True)
    input_size: Any = Field(None, exclude=True)
    strides: Any = Field(None, exclude=True)
    use_summary: Any = Field(None, exclude=True)
    iou_t: Any = Field(None, exclude=True)
    loss_item_name: Any = Field(None, exclude=True)

    @model_validator(mode="after")
    def _options_have_a_reader(self) -> "LossConfig":
        if self.options and self.name in FAMILY_BY_LOSS:
            raise ValueError(f"options is for a registered loss; the keys of {self.name} stand beside its name")
        return self

    @model_serializer(mode="wrap")
    def _own_keys(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        if self.name not in FAMILY_BY_LOSS:
            return {key: value for key, value in write(self).items() if key in self.model_fields_set}
        return {
            key: value for key, value in write(self).items() if key in ("name", *FAMILY_BY_LOSS[self.name].loss_keys)
        }
