"""The whole config of one model: all groups of settings, and the checks between them."""

from typing import Any

from pydantic import Field, PositiveInt, model_validator

from mindyolo.config.families import FAMILIES, FAMILY_BY_LOSS, Family
from mindyolo.config.losses import LossConfig
from mindyolo.config.sections import (
    DataConfig,
    EvalWhileTrain,
    NetworkConfig,
    OptimizerConfig,
    YoloxSwitchTrain,
)
from mindyolo.config.settings import (
    CloudSettings,
    ControlSettings,
    DeviceSettings,
    EvalSettings,
    OutputSettings,
    RetiredSettings,
    RunSettings,
    StepSettings,
    WeightSettings,
)
from mindyolo.config.transforms import Stages

FORMAT_VERSION = 1


class Config(
    RetiredSettings,
    CloudSettings,
    DeviceSettings,
    OutputSettings,
    ControlSettings,
    EvalSettings,
    StepSettings,
    WeightSettings,
    RunSettings,
):
    format_version: PositiveInt = FORMAT_VERSION
    network: NetworkConfig
    data: DataConfig = Field(default_factory=DataConfig)
    loss: LossConfig = Field(default_factory=LossConfig)
    optimizer: OptimizerConfig = Field(default_factory=OptimizerConfig)
    auto_keys: list[str] = Field(default_factory=list, exclude=True)
    """Set by the loader: the keys that are `auto`. They hold their inherited values until the run has chosen."""

    @model_validator(mode="before")
    @classmethod
    def _loss_follows_the_family(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        network = values.get("network")
        loss = values.get("loss", {})
        if not isinstance(network, dict) or not isinstance(loss, dict):
            return values
        family = FAMILIES.get(str(network.get("model_name")))
        if family is None:  # NetworkConfig refuses it
            return values
        loss = {"name": family.loss_name} | loss
        gains = FAMILY_BY_LOSS.get(str(loss["name"]), family).default_gains
        return values | {"loss": {**gains, **loss}}

    @property
    def loss_family(self) -> Family:
        """The family whose loss runs. A registered loss is given the items of the network's family."""
        return FAMILY_BY_LOSS.get(self.loss.name, FAMILIES[self.network.model_name])

    @property
    def stages(self) -> Stages:
        """The stages that the run goes through."""
        stages = self.data.train_transforms
        return stages if self.close_mosaic is None else stages.closing(self.close_mosaic, self.epochs)

    @property
    def first_l1_epoch(self) -> int | None:
        """When YOLOX's L1 term begins, counted from 1."""
        if self.loss.use_l1 is True:
            return 1
        for entry in self.callback:
            if isinstance(entry, YoloxSwitchTrain):
                return entry.switch_epoch_num + 1 if entry.is_switch_loss else None
        lengths = self.stages.lengths(self.epochs)
        last = lengths[-1] if len(lengths) > 1 else self.epochs // 20
        return self.epochs - last + 1 if self.loss.use_l1 else None

    @property
    def compiled(self) -> bool:
        return self.ms_jit and self.ms_mode == 0

    @property
    def train_sizes(self) -> list[int]:
        """The input sizes that training draws from: multiples of the largest stride."""
        if not self.multi_scale:
            return [self.img_size]
        stride = max(self.network.stride)
        spread = {max(round(self.img_size * factor / stride), 1) * stride for factor in (0.5, 0.75, 1, 1.25, 1.5)}
        return sorted(set(self.multi_scale_sizes) or spread)

    @property
    def eval_plan(self) -> EvalWhileTrain:
        """When to evaluate and how many best files to keep: upstream's callback where listed, else the flags."""
        listed = next((entry for entry in self.callback if isinstance(entry, EvalWhileTrain)), None)
        return listed or EvalWhileTrain(
            name="EvalWhileTrain", stage_intervals=[self.run_eval_interval], keep_checkpoint_max=self.keep_best_max
        )

    @model_validator(mode="after")
    def _consistent(self) -> "Config":
        stride = max(self.network.stride)
        for key, size in [("img_size", self.img_size), *(("multi_scale_sizes", s) for s in self.multi_scale_sizes)]:
            if size % stride:
                below = max(size // stride, 1) * stride
                raise ValueError(
                    f"{key} {size} is not a multiple of the stride {stride}; use {below} or {below + stride}"
                )
        rows = len(self.network.backbone) + len(self.network.head)
        if beyond := [index for index in self.freeze if index >= rows]:
            raise ValueError(f"freeze names row {beyond[0]}, but the network's rows are 0 to {rows - 1}")
        if len(set(self.freeze)) == rows:
            raise ValueError("freeze names every row, so nothing is left to train")
        if self.auto_accumulate and self.accumulate > 1:
            raise ValueError("accumulate and auto_accumulate are both set; choose one")
        if self.ema_weight and not self.ema:
            raise ValueError("ema_weight needs ema True")
        if len(set(self.devices)) != len(self.devices):
            raise ValueError(f"devices {self.devices} names a device twice")
        if self.max_restarts and not self.devices:
            raise ValueError("max_restarts needs --devices; under a launcher, rerun the command with --resume auto")
        if self.val_check_interval == 0:
            raise ValueError("val_check_interval must be above 0")
        return self
