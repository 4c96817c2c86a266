"""The lines that describe a training run as it starts."""

import logging
from collections.abc import Mapping
from typing import Any

from mindyolo.config.auto import value_at
from mindyolo.config.multi_model import Job
from mindyolo.config.schema import Config
from mindyolo.data.collate import BatchMaker
from mindyolo.data.sampler import EpochOrder
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.model_run import ModelRun
from mindyolo.engine.step import TrainStep
from mindyolo.errors import listing
from mindyolo.runtime.device import has_float32_products

logger = logging.getLogger(__name__)
_NAMES_SHOWN = 8


def describe_choices(config: Config, values: Mapping[str, Any]) -> None:
    """`values` are what the run has put in place of `config`'s own."""
    if values:
        settings = config.model_dump()
        lines = []
        for key, value in values.items():
            inherited = value_at(settings, key)
            note = "not set in the recipe" if inherited is None else f"the recipe has {inherited}"
            lines.append(f"  {key:<27}{value}  ({note})")
        logger.info("Chosen for this dataset and run length:\n%s", "\n".join(lines))
    elif config.auto_keys:
        logger.info("Every auto value stays the recipe's.")


def _show(lines: Mapping[str, str]) -> None:
    logger.info("\n".join(f"  {label:<9}{text}" for label, text in lines.items() if text))


def _shared_line(job: Job) -> str:
    if not job.taken_from_first:
        return ""
    keys = ["augmentation" if key == "data.train_transforms" else key for key in job.taken_from_first]
    return f"all models use the {listing(keys)} of {next(iter(job.models))}, the first config"


def describe_run(job: Job, order: EpochOrder, maker: BatchMaker, workers: int, group: HostGroup, folder: str) -> None:
    names = maker.images.split.names
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    per_rank = f" ({order.batch_size // group.size} on each rank)" if group.size > 1 else ""
    sizes = ", ".join(map(str, order.sizes))
    of_workers = "1 worker" if workers == 1 else f"{workers} workers"
    _show(
        {
            "Run": folder,
            "Models": f"{', '.join(job.models)}, in {job.mode} mode" if job.is_joint else "",
            "Shared": _shared_line(job),
            "Classes": ", ".join(names[:_NAMES_SHOWN]) + more,
            "Batches": f"{order.batches} per epoch, of {order.batch_size} images{per_rank}, at {sizes} px",
            "Loader": f"{of_workers} per rank, at most {maker.capacity.per_image} boxes per image",
        }
    )


def _precision(level: str, target: str) -> str:
    if level != "O0":
        return f"float16 ({level})"
    return "float32" if has_float32_products(target) else "float32, but float16 in this card's convolutions"


def _update_line(config: Config, model: ModelRun) -> str:
    optimizer = config.optimizer
    schedule = model.schedule
    sgd = "Nesterov SGD" if optimizer.nesterov else "SGD"
    parts = [{"adamw": "AdamW", "muon": "Muon"}.get(optimizer.optimizer, sgd)]
    if schedule.accumulate > 1:
        up_to = "up to " if schedule.ramp_accumulation else ""
        parts.append(f"accumulating {up_to}{schedule.accumulate} batches")
    parts.append(f"{schedule.lr_scheduler} learning rate from {optimizer.lr_init * optimizer.start_factor:g}")
    parts.append(f"{schedule.warmup_batches} batches of warm-up")
    parts.append(f"weight decay {max(model.step.optimizer.weight_decays):.3g}")
    return ", ".join(parts)


def _step_line(config: Config, step: TrainStep) -> str:
    parts = ["compiled" if config.compiled else "eager", _precision(config.ms_amp_level, step.rule.target)]
    if config.ms_loss_scaler != "none":
        parts.append(f"{config.ms_loss_scaler} loss scale")
    if config.sync_bn and step.rule.ranks > 1:
        parts.append("SyncBN")
    gains = ", ".join(f"{item.removeprefix('l')} {gain:g}" for item, gain in step.loss.named_gains.items())
    return f"{', '.join(parts)}; loss gains {gains}"


def describe_model(config: Config, model: ModelRun) -> None:
    step = model.step
    schedule = model.schedule
    name = f"{model.name}: " if model.name else ""
    frozen = f", rows {', '.join(map(str, config.freeze))} frozen" if config.freeze else ""
    _show(
        {
            "Model": f"{name}{config.recipe_name}, {step.optimizer.size:,} trained parameters{frozen}",
            "Teacher": f"{config.teacher}, with gain {config.teacher_gain:g}" if config.teacher else "",
            "Update": _update_line(config, model),
            "Step": _step_line(config, step),
        }
    )
    if config.network.verbose_log:
        logger.info(step.network.table())
    if schedule.warmup_batches > config.epochs * schedule.batches:
        logger.warning("The run ends before its warm-up does; for real training raise --epochs.")
