"""The groups of top-level settings. Each is what one part of a run takes, and one group of `--help_all`."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from mindyolo.config.base import Section
from mindyolo.config.sections import (
    Callback,
    HookConfig,
    Momentum,
)
from mindyolo.config.values import Amount, Counts, Indices, Json, Seconds, Share, Text, Words, any_case

LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")


class RunSettings(Section):
    """Run"""

    name: Text = ""
    """The run's folder under save_dir. A timestamp when absent; the config's name under --resume auto."""
    save_dir: str = "./runs"
    """Where run folders go: a folder, or an obs:// or s3:// address."""
    resume: Text = ""
    """'auto' continues the named run, or starts it; a path picks a state file or a run folder."""
    epochs: PositiveInt = 300
    """Length of the run."""
    img_size: PositiveInt = 640
    """Long side of the network's input, in pixels."""
    per_batch_size: PositiveInt = 32
    """Images in a batch, on each rank. In training, auto takes the most that leave 25% of a card's memory free."""
    batch_size: PositiveInt | None = None
    """Images in a batch, over all ranks; replaces per_batch_size."""
    seed: NonNegativeInt = 2
    """Seeds the initial weights, the order of the images and their augmentation."""
    single_cls: bool = False
    """Merge all classes into one, named 'item'."""
    rect: bool = False
    """Batch images of like aspect ratio, with less padding."""
    multi_scale: bool = False
    """Draw each batch's size from multi_scale_sizes."""
    multi_scale_sizes: Counts = Field(default_factory=list)
    """When absent, five sizes from 0.5 to 1.5 times img_size. Each is compiled once."""
    close_mosaic: NonNegativeInt | None = None
    """Train the last N epochs in the last stage of train_transforms, or with one stage, without mosaic and mixup."""
    plugins: Words = Field(default_factory=list)
    """Python files or modules that register your own layers, losses and transforms."""
    task: Literal["detect"] = "detect"
    """Only detection is built."""
    recipe_name: Text = ""
    """The NAME in weight files' names; the config's name when absent."""

    @field_validator("task", mode="before")
    @classmethod
    def _no_segmentation(cls, task: Any) -> Any:
        if task == "segment":
            raise ValueError("segmentation (--task segment) is not built yet; use --task detect")
        return task

    @field_validator("name", "recipe_name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if "/" in name or name in (".", ".."):
            raise ValueError("give a plain name, not a path; --save_dir chooses the parent folder")
        return name


class WeightSettings(Section):
    """Weights"""

    weight: Text = ""
    """A .ckpt file or URL, to start from or to evaluate. coco downloads the recipe's published checkpoint."""
    ema_weight: Text = ""
    """Initial averaged weights; a copy of the initial weights when absent."""
    teacher: Text = ""
    """Weights whose predictions teach this model; or among several models, another member's name."""
    teacher_gain: PositiveFloat = 1.0
    """How much the teacher counts, beside the labels' 1."""
    strict_load: bool = True
    """False leaves out tensors that do not fit, in place of an error."""
    freeze: Indices = Field(default_factory=list)
    """Numbers of the layer rows that are not trained (not a count)."""
    freeze_bn: bool = False
    """Normalise with the stored BatchNorm statistics, and leave them as they are."""
    ema: bool = True
    """Keep averaged weights; they are the ones evaluated and saved as last.ckpt."""
    ema_decay: Share = 0.9999
    """The average's final decay."""
    ema_ramp: PositiveFloat = 2000
    """The decay after n updates is ema_decay * (1 - exp(-n / ema_ramp))."""


class StepSettings(Section):
    """Train step"""

    accumulate: PositiveInt = 1
    """Batches whose gradients are summed for one update."""
    auto_accumulate: bool = False
    """Accumulate up to nbs images, ramping up from one batch during the warm-up."""
    nbs: PositiveInt = 64
    """The nominal batch, for auto_accumulate and the scaling of weight decay."""
    clip_grad: bool = False
    """Clip each update's gradient by its global norm."""
    clip_grad_value: PositiveFloat = 10.0
    """That norm."""
    sync_bn: bool = False
    """Compute BatchNorm statistics over all ranks."""
    bn_momentum: Momentum | None = None
    """The weight of the old value in BatchNorm's statistics. When absent, each layer's own, usually 0.97."""
    recompute: bool = False
    """Save memory by recomputing activations in the backward pass."""
    recompute_layers: NonNegativeInt = 0
    """How many leading rows are recomputed; 0 means the backbone."""
    ms_amp_level: Annotated[Literal["auto", "O0", "O1", "O2", "O3"], any_case("auto", "O0", "O1", "O2", "O3")] = "O0"
    """What runs in float16: O0 nothing, O1 convolutions, O2 all but BatchNorm, O3 all. auto is O2, or O0 on CPU."""
    ms_loss_scaler: Annotated[
        Literal["auto", "static", "dynamic", "none"], any_case("auto", "static", "dynamic", "none")
    ] = "static"
    """Loss scaling. auto is dynamic with float16 or on Ascend, otherwise none."""
    ms_loss_scaler_value: PositiveFloat = 1024.0
    """The static scale, or the dynamic one's first value."""
    overflow_still_update: bool = False
    """Apply non-finite gradients in place of skipping the update."""
    max_skipped_updates: PositiveInt = 50
    """Stop after this many non-finite updates in a row."""


class EvalSettings(Section):
    """Evaluation"""

    run_eval: bool = False
    """Evaluate during training, and keep the best weights."""
    run_eval_interval: PositiveInt = 1
    """Epochs between evaluations; the last epoch is always evaluated."""
    val_check_interval: Amount | None = None
    """Also evaluate within an epoch, after this count or share (25%) of its batches."""
    run_test: bool = False
    """Score the test sets when training ends, with the best weights (else the last)."""
    conf_thres: Share = 0.001
    """Lowest score of a detection."""
    iou_thres: Share = 0.65
    """Overlap above which NMS removes the weaker box."""
    exec_nms: bool = True
    """False keeps the best-scoring boxes with no suppression."""


class ControlSettings(Section):
    """Limits and stopping"""

    limit_train_batches: Amount | None = None
    """Use only this count or share (10%) of each epoch's batches."""
    limit_val_batches: Amount | None = None
    """Score only this count or share of each validation set's batches."""
    limit_test_batches: Amount | None = None
    """Score only this count or share of each test set's batches."""
    overfit_batches: Amount = 0
    """Train and validate on the same first batches, unshuffled and not augmented."""
    patience: NonNegativeInt = 0
    """Stop after this many evaluations without a better mAP; 0 never stops."""
    max_time: Seconds | None = None
    """Save and stop after this long (45m, 1h30m, 12:00:00), counted from this command's start."""
    hang_timeout: Seconds = 600
    """End the job when no rank has made progress for this long."""
    upload_timeout: Seconds = 1800
    """With a remote save_dir: fail when, at the run's end, the store has taken no file for this long."""
    max_restarts: NonNegativeInt = 0
    """With --devices: restart all ranks from the last state this many times after a failure."""


class OutputSettings(Section):
    """Logs and checkpoints"""

    log_interval: PositiveInt = 100
    """Updates between log lines; each epoch ends with one."""
    log_level: Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"], any_case(*LEVELS)] = "INFO"
    """What reaches the terminal."""
    save_interval: NonNegativeInt = 0
    """Also save the state every this many updates."""
    keep_checkpoint_max: PositiveInt = 100
    """How many of the latest weight files are kept, of each kind."""
    keep_best_max: PositiveInt = 10
    """How many of the best weight files are kept."""
    summary: bool = True
    """Write TensorBoard events to summary/."""
    plots: bool = True
    """Draw the pictures in plots/, and for a training run report.html."""
    profiler: bool = False
    """Profile a few updates into profiling_data/, then stop."""
    profiler_step_num: PositiveInt = 1
    """How many updates are profiled."""
    hooks: list[HookConfig] = Field(default_factory=list)
    """Your own hooks: a list of mappings, each with a name such as my_hooks.py:Notify."""
    callback: list[Callback] = Field(default_factory=list)
    """Upstream's callbacks: EvalWhileTrain, SummaryCallback, ProfilerCallback, YoloxSwitchTrain."""


class DeviceSettings(Section):
    """Devices and compilation"""

    device_target: Annotated[Literal["auto", "Ascend", "GPU", "CPU"], any_case("auto", "Ascend", "GPU", "CPU")] = "auto"
    """auto takes the first that is present. A card that MindSpore cannot use is an error."""
    devices: Indices = Field(default_factory=list)
    """Device ids; starts a rank on each, unless a launcher has already. Also spelt --gpu_ids."""
    ms_mode: Annotated[int, Field(ge=0, le=1)] = 0
    """0 compiles; 1 runs eagerly, for debugging."""
    ms_jit: bool = True
    """False also runs eagerly."""
    jit_level: Literal["O0", "O1"] = "O0"
    """O1 adds kernel fusion."""
    jit_backend: Literal["ms_backend", "GE"] = "ms_backend"
    """The graph backend; GE is for Ascend alone."""
    compile_cache: bool | None = None
    """Keep compiled graphs for later runs. When absent, on CPU alone, since it has run on no other device."""
    ms_enable_graph_kernel: bool = False
    """The same as jit_level O1."""
    precision_mode: str | None = None
    """Ascend's operator precision mode, such as allow_fp32_to_fp16."""
    max_call_depth: PositiveInt = 2000
    """The compiler's recursion limit."""
    opencv_threads_num: NonNegativeInt = 2
    """OpenCV threads in each loader process, at most its share of the cores."""


class CloudSettings(Section):
    """ModelArts and OpenI (each address is a local folder, or begins with obs:// or s3://)"""

    enable_modelarts: bool = False
    """Resume by default, and look in data_dir and ckpt_dir. ModelArts is recognised without it."""
    data_url: Text = ""
    """The folder or archive that the dataset's paths are relative to, or the dataset itself."""
    multi_data_url: Json = ""
    """OpenI's JSON list of datasets, in place of data_url. Paths begin with a dataset's name."""
    train_url: Text = ""
    """Replaces save_dir."""
    result_url: Text = ""
    """OpenI's name for train_url."""
    ckpt_url: Text = ""
    """A weight file, or the folder that holds `weight`."""
    pretrain_url: Json = ""
    """OpenI's JSON list of models, in place of ckpt_url."""
    data_dir: Text = "/cache/data/"
    """Stands in for data_url when that is absent; else where remote data is copied to."""
    ckpt_dir: Text = "/cache/pretrain_ckpt/"
    """Stands in for ckpt_url when that is absent; else where remote weights are copied to."""


class RetiredSettings(Section):
    """Accepted, with no job left"""

    is_parallel: bool = Field(False, exclude=True)
    """the ranks are found from the launcher"""
    device_per_servers: int = Field(8, exclude=True)
    """the ranks on each host are found from the launcher"""
    keep_loss_fp32: bool = Field(True, exclude=True)
    """the loss is always computed in float32"""
    ms_grad_sens: float = Field(1024, exclude=True)
    """ms_loss_scaler_value sets the loss scale"""
    ms_datasink: bool = Field(False, exclude=True)
    """batches are always prefetched on the host"""
    nms_time_limit: float = Field(20, exclude=True)
    """NMS has no time limit, so a score never depends on the machine's speed"""
    conf_free: bool = Field(False, exclude=True)
    """the head knows whether it has an objectness column"""
    anchor_base: bool = Field(True, exclude=True)
    """the head knows whether it has anchors"""
    init_method: Text = Field("", exclude=True)
    """the ranks meet through the launcher"""
    rank: int = Field(0, exclude=True)
    """the rank is found from the launcher"""
    local_rank: int = Field(0, exclude=True)
    """the rank on its host is found from the launcher"""
    world_size: int = Field(1, exclude=True)
    """the number of ranks is found from the launcher"""


GROUPS = (
    RunSettings,
    WeightSettings,
    StepSettings,
    EvalSettings,
    ControlSettings,
    OutputSettings,
    DeviceSettings,
    CloudSettings,
    RetiredSettings,
)
