"""Says what a run is: to the user as it starts, and in each of its weight files."""

import logging
from collections.abc import Mapping
from typing import Any

from mindyolo.config.auto import value_at
from mindyolo.config.multi_model import Job
from mindyolo.config.schema import Config
from mindyolo.data.collate import BatchMaker
from mindyolo.data.datasets import Split
from mindyolo.data.sampler import EpochOrder
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.step import TrainStep
from mindyolo.optim.schedule import Schedule
from mindyolo.runtime.device import has_float32_products

logger = logging.getLogger(__name__)
FOR_INFERENCE = ("recipe_name", "network", "img_size", "single_cls", "rect", "conf_thres", "iou_thres", "exec_nms")
_NAMES_SHOWN = 8


def inference_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What it takes to use the weights with no config. It holds no path and no time, so equal runs give equal files."""
    data = Config.model_validate(settings).data
    steps = [step for step in settings["data"]["test_transforms"] if step["func_name"] == "letterbox"]
    steps += [
        {"func_name": "image_norm", "scale": data.pixel_scale},
        {"func_name": "image_transpose", "bgr2rgb": data.rgb},
    ]
    return {key: settings[key] for key in FOR_INFERENCE} | {"data": {"test_transforms": steps}}


def weight_description(settings: Mapping[str, Any], split: Split) -> dict[str, Any]:
    ids = {"category_ids": split.category_ids} if all(type(each) is int for each in split.category_ids) else {}
    return {"names": list(split.names), "settings": inference_settings(settings), **ids}


def describe_choices(config: Config, values: Mapping[str, Any]) -> None:
    """`values` are what the run has put in place of `config`'s own."""
    if values:
        settings = config.model_dump()
        lines = [f"  {key:<27}{value}  (the recipe has {value_at(settings, key)})" for key, value in values.items()]
        logger.info("Chosen for this dataset and run length:\n%s", "\n".join(lines))
    elif config.auto_keys:
        logger.info("Every auto value stays the recipe's.")


def _show(lines: Mapping[str, str]) -> None:
    logger.info("\n".join(f"  {label:<9}{text}" for label, text in lines.items() if text))


def describe_run(job: Job, order: EpochOrder, maker: BatchMaker, workers: int, group: HostGroup, folder: str) -> None:
    names = maker.images.split.names
    shown = ", ".join(names[:_NAMES_SHOWN]) + (f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN))
    per_rank = f" ({order.batch_size // group.size} on each rank)" if group.size > 1 else ""
    _show(
        {
            "Run": folder,
            "Members": f"{', '.join(job.members)}, in {job.mode} mode" * job.is_joint,
            "Classes": shown,
            "Batches": f"{order.batches} an epoch of {order.batch_size} images{per_rank}, "
            f"at {', '.join(map(str, order.sizes))} px",
            "Loader": f"{workers} worker{'s' * (workers != 1)} a rank, room for {maker.room.image} boxes an image",
        }
    )


def _precision(level: str, target: str) -> str:
    if level != "O0":
        return f"float16 ({level})"
    return "float32" if has_float32_products(target) else "float32, but float16 in this card's convolutions"


def describe_member(name: str, config: Config, schedule: Schedule, step: TrainStep, ranks: int) -> None:
    optimizer = config.optimizer
    frozen = f", rows {', '.join(map(str, config.freeze))} frozen" if config.freeze else ""
    summed = f", {'up to ' * schedule.ramp_accumulation}{schedule.accumulate} batches each" * (schedule.accumulate > 1)
    precision = _precision(config.ms_amp_level, step.rule.target)
    scaling = f", {config.ms_loss_scaler} loss scale" * (config.ms_loss_scaler != "none")
    gains = ", ".join(f"{item.removeprefix('l')} {gain:g}" for item, gain in step.loss.named_gains.items())
    rule = {"adamw": "AdamW", "muon": "Muon"}.get(optimizer.optimizer, f"{'Nesterov ' * optimizer.nesterov}SGD")
    _show(
        {
            "Model": f"{name}: " * bool(name) + f"{config.recipe_name}, {step.optimizer.size:,} trained values{frozen}",
            "Teacher": config.teacher and f"{config.teacher}, with gain {config.teacher_gain:g}",
            "Update": f"{rule}{summed}, {schedule.shape} rate from {optimizer.lr_init * optimizer.start_factor:g}, "
            f"{schedule.warmup} batches of warm-up, decay {max(step.optimizer.decays):.3g}",
            "Step": f"{'compiled' if config.compiled else 'eager'}, {precision}{scaling}"
            f"{', SyncBN' * (config.sync_bn and ranks > 1)}; loss gains {gains}",
        }
    )
    if config.network.verbose_log:
        logger.info(step.network.table())
    if schedule.warmup > config.epochs * schedule.batches:
        logger.warning("The run ends before its warm-up does; for real training raise --epochs.")
