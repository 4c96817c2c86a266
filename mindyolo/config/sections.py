"""The nested sections of a config: data, network, loss, optimizer and callbacks."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mindyolo.config.base import Section
from mindyolo.config.dataset import DatasetConfig
from mindyolo.config.families import FAMILIES
from mindyolo.config.rows import Row, parse_rows
from mindyolo.config.transforms import EvalSteps, ImageNorm, ImageTranspose, Stages, Step, walk
from mindyolo.config.values import Counts, Text, any_case

_OPTIMIZERS = ("sgd", "momentum", "nesterov", "adamw", "muon")
# These `group_param` values scale SGD's decay with the batch, and warm the biases up from a rate of their own.
YOLO_STYLE = ("yolov3", "yolov5", "yolov7", "yolov8")
Momentum = Annotated[float, Field(ge=0, lt=1)]


class DataConfig(DatasetConfig):
    """Data"""

    num_parallel_workers: NonNegativeInt | None = None
    """Loader processes per rank; 0 loads in the trainer itself. When absent, one for each core of the rank, up to 8."""
    ram_cache: NonNegativeFloat | None = None
    """GB of decoded images that a host keeps in RAM for all its ranks. When absent, up to half of what is free."""
    max_boxes: PositiveInt | None = None
    """Room for boxes in one augmented sample; chosen from the dataset and its augmentation when absent."""
    train_transforms: Stages = Field(default_factory=lambda: Stages(stage_epochs=[1], trans_list=[[]]))
    """Augmentation: a list of steps, or stage_epochs and trans_list."""
    test_transforms: EvalSteps = Field(default_factory=list)
    """Steps for evaluation; images are letterboxed whether or not it is listed."""

    def all_steps(self) -> list[Step]:
        return [*(step for steps in self.train_transforms.trans_list for step in walk(steps)), *self.test_transforms]

    @property
    def pixel_scale(self) -> float:
        """What the network's input is divided by."""
        return next((step.scale for step in self.all_steps() if isinstance(step, ImageNorm)), 255.0)

    @property
    def rgb(self) -> bool:
        return next((step.bgr2rgb for step in self.all_steps() if isinstance(step, ImageTranspose)), True)

    @model_validator(mode="after")
    def _one_input_format(self) -> "DataConfig":
        for step in self.all_steps():
            if isinstance(step, ImageNorm) and step.scale != self.pixel_scale:
                raise ValueError("the image_norm steps give different scales; make them equal")
            if isinstance(step, ImageTranspose) and step.bgr2rgb != self.rgb:
                raise ValueError("the image_transpose steps disagree on bgr2rgb; make them equal")
        return self


class NetworkConfig(Section):
    """Network"""

    model_name: Literal[tuple(FAMILIES)]  # type: ignore[valid-type]
    """The family, which gives the default loss."""
    depth_multiple: PositiveFloat
    """Scales the repeats of each row."""
    width_multiple: PositiveFloat
    """Scales the channels of each row."""
    max_channels: PositiveInt | None = None
    """Caps channels before width_multiple."""
    stride: list[PositiveInt] = Field(min_length=1, max_length=5)
    """The stride of each output level."""
    anchors: list[list[PositiveFloat]] = Field(default_factory=list)
    """YOLOv3 to v7: for each level, a flat list of width and height pairs in pixels."""
    reg_max: Annotated[int, Field(ge=2)] = 16
    """From YOLOv8 on: the bins of each side's distribution."""
    scale: Literal["n", "s", "m", "b", "l", "x"] | None = None
    """YOLO11's size letter; from m on, every C3k2 holds C3 blocks."""
    backbone: list[Any]
    """Layer rows."""
    head: list[Any] = Field(min_length=1)
    """Layer rows; the last is the detection head."""
    replace_rows: dict[NonNegativeInt, Any] = Field(default_factory=dict)
    """Rows that take the place of those with these numbers."""
    verbose_log: bool = False
    """Print the layer table."""
    nc: Any = Field(None, exclude=True)
    input_size: Any = Field(None, exclude=True)

    def _written_rows(self) -> list[Any]:
        return [self.replace_rows.get(index, row) for index, row in enumerate([*self.backbone, *self.head])]

    def uses(self, word: str) -> bool:
        """Whether a row names this layer or symbol."""
        return re.search(rf"\b{word}\b", str(self._written_rows())) is not None

    def rows(self, nc: int) -> list[Row]:
        symbols = {"nc": nc, "anchors": self.anchors, "stride": self.stride, "reg_max": self.reg_max}
        return parse_rows(self._written_rows(), self.depth_multiple, symbols)

    @field_validator("anchors")
    @classmethod
    def _a_list_for_each_level(cls, anchors: list[list[float]], info: ValidationInfo) -> list[list[float]]:
        """YOLOv4's configs list the pairs one by one."""
        levels = len(info.data.get("stride", ()))
        if levels and len(anchors) > levels and len(anchors) % levels == 0 and {len(pair) for pair in anchors} == {2}:
            each = len(anchors) // levels
            return [[side for pair in anchors[n * each : (n + 1) * each] for side in pair] for n in range(levels)]
        return anchors

    @model_validator(mode="after")
    def _consistent(self) -> "NetworkConfig":
        lengths = {len(level) for level in self.anchors}
        uneven = len(self.anchors) != len(self.stride) or len(lengths) != 1 or min(lengths) % 2 or not min(lengths)
        if uneven and (self.anchors or self.uses("anchors")):
            raise ValueError(f"anchors needs {len(self.stride)} equally long lists of width and height pairs")
        if max(self.replace_rows, default=0) >= (count := len(self.rows(nc=1))):
            raise ValueError(f"replace_rows names row {max(self.replace_rows)}, but the rows are 0 to {count - 1}")
        return self


class OptimizerConfig(Section):
    """Optimizer and schedule"""

    optimizer: Annotated[Literal["sgd", "momentum", "nesterov", "adamw", "muon"], any_case(*_OPTIMIZERS)] = "momentum"
    """The first three are all SGD with momentum. muon moves the hidden kernels, and leaves the rest to AdamW."""
    lr_init: NonNegativeFloat = 0.01
    """Base learning rate."""
    momentum: Momentum = 0.9
    """Momentum after the warm-up; AdamW's beta1."""
    beta2: Momentum = 0.99
    """AdamW's decay of the mean square."""
    nesterov: bool = False
    """Use Nesterov momentum, in SGD and Muon."""
    group_param: Literal["yolov3", "yolov4", "yolov5", "yolov7", "yolov8", "filter_bias_and_bn"] | None = None
    """Picks the parameter groups, the warm-up and the default lr_scheduler."""
    lr_scheduler: Literal["linear", "cosine", "constant", "yolox"] | None = None
    """How the rate moves from start_factor to end_factor."""
    start_factor: NonNegativeFloat = 1.0
    """First rate, as a multiple of lr_init."""
    end_factor: NonNegativeFloat = 0.01
    """Last rate, as a multiple of lr_init."""
    by_epoch: bool = True
    """Change the rate once an epoch; False changes it at every update."""
    cooldown_epochs: NonNegativeInt = 0
    """Final epochs at the last rate."""
    warmup_epochs: NonNegativeFloat = 0
    """Length of the warm-up."""
    min_warmup_step: NonNegativeInt = 0
    """Shortest warm-up, in batches."""
    warmup_momentum: Momentum | None = None
    """Momentum at the start of the warm-up."""
    warmup_bias_lr: NonNegativeFloat | None = None
    """Rate of the biases at the start of the warm-up."""
    gp_weight_decay: NonNegativeFloat = 0
    """Decay of convolution weights under group_param."""
    weight_decay: NonNegativeFloat = 0
    """Decay of the other groups; without group_param, of all but BatchNorm."""
    loss_scale: PositiveFloat = 1.0
    """An extra divisor of the gradients."""
    checkpoint_path: Text = ""
    """An upstream optim_*.ckpt file whose momentum is loaded."""

    @property
    def adaptive(self) -> bool:
        return self.optimizer in ("adamw", "muon")

    @model_validator(mode="after")
    def _momentum_file_is_for_sgd(self) -> "OptimizerConfig":
        if self.checkpoint_path and self.adaptive:
            raise ValueError(f"checkpoint_path holds SGD's momentum, which {self.optimizer} cannot use; leave it out")
        return self


class EvalWhileTrain(Section):
    name: Literal["EvalWhileTrain"]
    stage_epochs: Counts = Field(default_factory=list)
    stage_intervals: Counts = Field(default_factory=lambda: [1], min_length=1)
    eval_last_epoch: bool = True
    isolated_epochs: Counts = Field(default_factory=list)
    keep_checkpoint_max: PositiveInt = 10

    @model_validator(mode="after")
    def _one_interval_each(self) -> "EvalWhileTrain":
        if len(self.stage_intervals) != max(len(self.stage_epochs), 1):
            raise ValueError("stage_intervals needs one value for each of stage_epochs")
        return self

    def is_due(self, epoch: int, epochs: int) -> bool:
        """Whether to evaluate after `epoch`, which counts from 1. Intervals count from each stage's start."""
        if epoch in self.isolated_epochs or (self.eval_last_epoch and epoch == epochs):
            return True
        for length, interval in zip(self.stage_epochs or [epochs], self.stage_intervals, strict=True):
            if epoch <= length:
                return epoch % interval == 0
            epoch -= length
        return False


class SummaryCallback(Section):
    name: Literal["SummaryCallback"]


class ProfilerCallback(Section):
    name: Literal["ProfilerCallback"]
    profiler_step_num: PositiveInt = 1


class YoloxSwitchTrain(Section):
    name: Literal["YoloxSwitchTrain"]
    switch_epoch_num: NonNegativeInt = 285
    is_switch_loss: bool = True
    is_switch_data_aug: Literal[False] = False


Callback = Annotated[
    EvalWhileTrain | SummaryCallback | ProfilerCallback | YoloxSwitchTrain, Field(discriminator="name")
]


class HookConfig(Section):
    """A user's hook. Every key but `name` and `priority` is an argument of its constructor."""

    model_config = ConfigDict(extra="allow")

    name: str
    priority: int | None = None

    @field_validator("name")
    @classmethod
    def _names_a_class(cls, name: str) -> str:
        where, _, class_name = name.rpartition(":")
        if not where or not class_name.isidentifier():
            raise ValueError("give a hook as package.module:Class or path/to/file.py:Class")
        return name
