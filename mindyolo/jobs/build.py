"""Turns a config into the objects of a run."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mindyolo.checkpoint.state import prefixed, section
from mindyolo.checkpoint.transfer import fit_weights, load_momentum
from mindyolo.checkpoint.weights import Weights
from mindyolo.config import registry
from mindyolo.config.schema import Config
from mindyolo.config.sections import ProfilerCallback, SummaryCallback
from mindyolo.config.settings import CloudSettings, ControlSettings, EvalSettings, OutputSettings
from mindyolo.config.transforms import Letterbox, Stages
from mindyolo.config.values import count_of
from mindyolo.data.box_capacity import object_counts, predict_capacity
from mindyolo.data.collate import BatchMaker, EvalBatches, TargetBuilder
from mindyolo.data.datasets import Dataset, Split
from mindyolo.data.image_cache import DecodedImages
from mindyolo.data.sampler import EpochOrder
from mindyolo.data.shapes import rectangular_shapes, square_shapes
from mindyolo.data.transforms.plugin import Transforms
from mindyolo.data.transforms.sample import GREY, Colour
from mindyolo.distributed.heartbeat import Heartbeat
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.checkpointer import share_tensors
from mindyolo.engine.evaluator import EvalSet
from mindyolo.engine.hook import Hook
from mindyolo.engine.inference import NativeForward
from mindyolo.engine.step import Distiller, Tensors, TrainStep, UpdateRule
from mindyolo.errors import InputError
from mindyolo.hooks.console import ConsoleLog
from mindyolo.hooks.early_stopping import EarlyStopping
from mindyolo.hooks.metrics_log import TensorBoardLog
from mindyolo.hooks.profiler import Profiler
from mindyolo.io.cache_dir import cache_folder
from mindyolo.losses import Loss, create_loss, distillation
from mindyolo.models import Network, create_model
from mindyolo.models.layers.primitives import LayerOptions
from mindyolo.optim import create_optimizer
from mindyolo.optim.scaler import LossScaler
from mindyolo.optim.schedule import Schedule
from mindyolo.runtime.compile import Compiler
from mindyolo.runtime.graph_cache import GraphCache, can_cache
from mindyolo.runtime.ms import ms

logger = logging.getLogger(__name__)
# Every other setting, a new one too, is part of a stored graph's name.
_NOT_IN_GRAPHS = {
    *(key for part in (CloudSettings, ControlSettings, EvalSettings, OutputSettings) for key in part.model_fields),
    *("name", "save_dir", "resume", "seed", "data", "weight", "ema_weight", "teacher", "devices", "compile_cache"),
}


def resolve_precision(config: Config, target: str) -> Config:
    level = config.ms_amp_level if config.ms_amp_level != "auto" else "O0" if target == "CPU" else "O2"
    scaler = config.ms_loss_scaler
    if scaler == "auto":  # even at O0, a 910A computes the gradients of convolutions in float16
        scaler = "none" if level == "O0" and target != "Ascend" else "dynamic"
    return config.model_copy(update={"ms_amp_level": level, "ms_loss_scaler": scaler})


def global_batch(config: Config, ranks: int) -> int:
    if config.batch_size is None:
        return config.per_batch_size * ranks
    if config.batch_size % ranks:
        below = max(config.batch_size // ranks, 1) * ranks
        raise InputError(
            f"batch_size {config.batch_size} does not divide among {ranks} ranks. Use {below} or {below + ranks}."
        )
    return config.batch_size


def _graph_settings(config: Config) -> object:
    return config.model_dump(mode="json", exclude=_NOT_IN_GRAPHS), config.data.pixel_scale


def _graph_cache(config: Config, facts: object) -> GraphCache | None:
    """`facts` are what shapes the graphs besides the config."""
    wanted = ms.get_context("device_target") == "CPU" if config.compile_cache is None else config.compile_cache
    if not wanted or not config.compiled:
        return None
    if not can_cache() or registry.LAYERS or registry.LOSSES:
        if config.compile_cache:
            cause = "a registered layer or loss may change unseen" if can_cache() else "it needs a newer MindSpore"
            logger.warning("compile_cache is not used: %s.", cause)
        return None
    about = ascii((_graph_settings(config), ms.get_context("device_target"), facts))
    return GraphCache(cache_folder(config.data.cache_dir) / "graphs", about)


def _compiler(config: Config, *facts: object) -> Compiler:
    level = "O1" if config.ms_enable_graph_kernel else config.jit_level
    return Compiler(config.compiled, level, config.jit_backend, _graph_cache(config, facts))


def create_order(config: Config, split: Split, ranks: int) -> EpochOrder:
    batch = global_batch(config, ranks)
    stages = config.stages
    batches = len(split) // batch
    images = len(split)
    if batches == 0:
        raise InputError(
            f"An epoch has no batches: the training split has {images} images, and a batch needs {batch} "
            f"({batch // ranks} on each of {ranks} ranks). Lower --per_batch_size or --batch_size."
        )
    if config.overfit_batches:
        batches = count_of(config.overfit_batches, batches)
        stages = Stages(stage_epochs=[1], trans_list=[[]])
    if config.limit_train_batches is not None:
        batches = count_of(config.limit_train_batches, batches)
    if batches == 0:
        raise InputError("An epoch has no batches: limit_train_batches is 0. Raise it, or leave it out.")
    stride = max(config.network.stride)
    shuffle = not config.overfit_batches
    return EpochOrder(
        split.sizes,
        batch,
        batches,
        config.epochs,
        stages,
        config.train_sizes,
        stride,
        config.seed,
        config.rect,
        shuffle,
    )


def create_schedule(config: Config, order: EpochOrder) -> Schedule:
    accumulate = max(round(config.nbs / order.batch_size), 1) if config.auto_accumulate else config.accumulate
    return Schedule(config.optimizer, config.epochs, order.batches, accumulate, config.auto_accumulate)


def create_maker(
    config: Config, split: Split, order: EpochOrder, target_builder: TargetBuilder, ranks: int = 1
) -> BatchMaker:
    counts = object_counts(split)
    if config.data.max_boxes and config.data.max_boxes < counts.max():
        raise InputError(
            f"data.max_boxes is {config.data.max_boxes}, but {split.path(int(counts.argmax()))} alone has "
            f"{counts.max()} boxes. Raise it, or leave it out."
        )
    stages = order.stages.trans_list
    images = DecodedImages(split, max(order.sizes))
    room = predict_capacity(split, stages, order.batch_size // ranks, config.data.max_boxes)
    transforms = Transforms.named_in(config.data.all_steps())
    return BatchMaker(images, stages, config.seed, room, target_builder, config.data.rgb, transforms)


def _network(config: Config, classes: int, options: LayerOptions) -> Network:
    return create_model(config.network, classes, options, config.data.pixel_scale)


def _teaching(config: Config, teacher: Config, student: Network, loss: Loss, target: str) -> Distiller:
    network = _network(teacher, student.head.nc, LayerOptions(config.ms_amp_level, target=target))
    if reason := distillation.mismatch(student.head, network.head):
        raise InputError(f"The teacher {config.teacher} does not fit: {reason}.")
    for parameter in network.get_parameters():  # a graph knows its parameters by name
        parameter.name = f"teacher.{parameter.name}"
        parameter.requires_grad = False
    return Distiller(network, distillation.create_distill_loss(student.head, loss.named_gains, config.teacher_gain))


def create_step(
    config: Config,
    classes: int,
    images: int,
    target: str,
    ranks: int,
    heartbeat: Heartbeat,
    teacher: Config | None = None,
    wrap_loss: Callable[[Loss], Loss] = lambda loss: loss,
) -> TrainStep:
    """`images` is how many one whole update sums, over all ranks."""
    options = LayerOptions(config.ms_amp_level, config.freeze_bn, ranks if config.sync_bn else 1, target)
    network = _network(config, classes, options)
    for row in config.freeze:
        for parameter in network.rows[row].get_parameters():
            parameter.requires_grad = False
    if config.recompute:
        network.recompute_rows(config.recompute_layers or network.backbone_rows)
    trained = {name: parameter for name, parameter in network.named_parameters().items() if parameter.requires_grad}
    if not trained:
        raise InputError("freeze names every row that has weights, so nothing is left to train.")
    optimizer = create_optimizer(trained, config.optimizer, images / config.nbs)
    scaler = LossScaler(
        1.0 if config.ms_loss_scaler == "none" else config.ms_loss_scaler_value, config.ms_loss_scaler == "dynamic"
    )
    rule = UpdateRule(
        ranks=ranks,
        target=target,
        clip_norm=config.clip_grad_value if config.clip_grad else 0.0,
        divisor=config.optimizer.loss_scale,
        apply_overflow=config.overflow_still_update,
        ema=(config.ema_decay, config.ema_ramp) if config.ema else None,
        bn_momentum=config.bn_momentum,
    )
    loss = wrap_loss(create_loss(config, network.head))
    teaching = _teaching(config, teacher, network, loss, target) if teacher else None
    compiler = _compiler(config, classes, images, ranks, teacher and _graph_settings(teacher))
    return TrainStep(network, loss, optimizer, scaler, rule, compiler, heartbeat, teaching)


def initialise(
    step: TrainStep,
    config: Config,
    names: Sequence[str],
    group: HostGroup,
    open_weights: Callable[[str, Config], Weights],
) -> None:
    """Give every rank rank 0's first weights: random ones, or those of the config's files."""
    tensors: Tensors = {}

    def read_files() -> int:
        network = step.network
        updates = 0
        weights = network.initial_tensors(config.seed)
        options: dict[str, Any] = {"strict": config.strict_load, "training": True}
        if config.weight:
            weights = fit_weights(open_weights(config.weight, config), network, weights, names, **options)
        tensors.update(prefixed("weights", weights))
        if config.ema_weight:
            averaged = open_weights(config.ema_weight, config)
            tensors.update(prefixed("ema", fit_weights(averaged, network, weights, names, **options)))
            # With the count at 0, the first update would replace the loaded average.
            updates = averaged.description.get("ema_updates") or round(5 * config.ema_ramp)
            logger.info("The average goes on as one of %d updates.", updates)
        if config.optimizer.checkpoint_path:
            path = Path(config.optimizer.checkpoint_path).expanduser()
            tensors.update(prefixed("momentum", load_momentum(path, step.optimizer.state_dict())))
        return updates

    updates = group.on_leader("reading the weights", read_files)
    shared = share_tensors(tensors, group)
    step.load(section(shared, "weights"), section(shared, "ema"))
    step.load_counters({"ema_updates": updates})
    if momentum := section(shared, "momentum"):
        step.optimizer.load_state_dict(momentum)


def _eval_set(config: Config, name: str, split: Split, count: int, ranks: int, scored: bool = True) -> EvalSet:
    stride = max(config.network.stride)
    size = config.img_size
    shapes = rectangular_shapes(split.sizes, size, stride) if config.rect else square_shapes(len(split), size)
    batch = min(global_batch(config, ranks) // ranks, len(split))
    as_trained = DecodedImages(split, max(config.train_sizes)) if config.overfit_batches and name == "train" else None
    eval_set = EvalSet(
        name, EvalBatches(split, shapes, batch, config.data.rgb, padding_colour(config), as_trained), count
    )
    if scored and not eval_set.has_labels:
        raise InputError(
            f"The {count} images to score in the split '{name}' have no labelled box. Check their labels, "
            "or save detections without scores with eval.py --coco_json FILE."
        )
    return eval_set


def create_eval_sets(config: Config, dataset: Dataset, wanted: str, ranks: int, scored: bool = True) -> list[EvalSet]:
    """The splits of one kind (train, val, test), or one named set such as val/night. Those `scored` need labels."""
    kind = wanted.partition("/")[0]
    batch = global_batch(config, ranks)
    limit = {"val": config.limit_val_batches, "test": config.limit_test_batches}.get(kind)
    if limit == 0:
        raise InputError(f"Evaluation has no batches: limit_{kind}_batches is 0. Raise it, or leave it out.")
    sets = []
    for name, split in dataset.splits.items():
        if wanted in (name, name.partition("/")[0]):
            count = len(split) if limit is None else min(count_of(limit, -(-len(split) // batch)) * batch, len(split))
            sets.append(_eval_set(config, name, split, count, ranks, scored))
    if not sets:
        raise InputError(f"The dataset has no split '{wanted}'. It has {', '.join(dataset.splits)}.")
    return sets


def create_validation(config: Config, dataset: Dataset, order: EpochOrder, ranks: int) -> list[EvalSet]:
    if config.overfit_batches:
        return [_eval_set(config, "train", dataset.splits["train"], order.batches * order.batch_size, ranks)]
    return create_eval_sets(config, dataset, "val", ranks) if config.run_eval else []


def create_eval_network(config: Config, classes: int) -> Network:
    return _network(config, classes, LayerOptions(config.ms_amp_level, target=ms.get_context("device_target")))


def create_forward(config: Config, classes: int, heartbeat: Heartbeat) -> NativeForward:
    return NativeForward(lambda: create_eval_network(config, classes), _compiler(config, classes), heartbeat)


def thresholds(config: Config) -> tuple[float, float | None]:
    return config.conf_thres, config.iou_thres if config.exec_nms else None


def padding_colour(config: Config) -> Colour:
    return next((step.color for step in config.data.test_transforms if isinstance(step, Letterbox)), GREY)


def built_in_hooks(config: Config, folder: Path, validation: Sequence[EvalSet], is_leader: bool) -> list[Hook]:
    hooks: list[Hook] = [ConsoleLog()]
    if is_leader and (config.summary or any(isinstance(entry, SummaryCallback) for entry in config.callback)):
        hooks.append(TensorBoardLog(folder / "summary"))
    if validation:
        hooks.append(EarlyStopping(validation[0].name, config.patience))
    profiled = [entry.profiler_step_num for entry in config.callback if isinstance(entry, ProfilerCallback)]
    if config.profiler or profiled:
        hooks.append(Profiler(profiled[0] if profiled else config.profiler_step_num))
    return hooks
