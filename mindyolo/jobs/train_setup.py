"""Decides all about a training run that can be refused, before its folder is written to."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from mindyolo.checkpoint.transfer import class_count, stored_anchors
from mindyolo.config.load import plain_settings
from mindyolo.config.multi_model import Job, check_agreement
from mindyolo.config.schema import Config
from mindyolo.config.warnings import training_notices
from mindyolo.data.collate import BatchMaker, Encoders
from mindyolo.data.datasets import Dataset, Split
from mindyolo.data.sampler import EpochOrder
from mindyolo.distributed.heartbeat import WARM_UP
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.evaluator import EvalSet
from mindyolo.engine.step import TrainStep
from mindyolo.errors import InputError
from mindyolo.jobs import auto_config, batch_size, build, teachers
from mindyolo.jobs.banner import describe_choices
from mindyolo.jobs.session import Session
from mindyolo.jobs.teachers import Teacher
from mindyolo.jobs.weight_sources import open_weights, other_meaning
from mindyolo.optim.schedule import Schedule
from mindyolo.runtime.device import has_float32_products

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MemberPlan:
    config: Config
    schedule: Schedule
    step: TrainStep
    validation: list[EvalSet]
    tests: list[EvalSet]
    identity: dict[str, Any]
    """What a resume must find unchanged."""


@dataclass(frozen=True)
class Plan:
    job: Job
    """With nothing left to choose."""
    dataset: Dataset
    order: EpochOrder
    encoders: Encoders
    maker: BatchMaker
    members: dict[str, MemberPlan]


def _adapt(
    config: Config, split: Split, stored: dict[str, Any] | None, teacher: Teacher | None, group: HostGroup
) -> Config:
    """Settle what the config leaves to the run. Rank 0 decides, since only it reads the weights."""
    order = build.create_order(config, split, group.size)
    length = auto_config.RunLength(order.batches, order.batch_size, build.create_schedule(config, order).accumulate)

    def choose() -> dict[str, Any]:
        if stored:
            return auto_config.chosen_before(config, stored)
        anchors = teacher.config.network.anchors if teacher else None
        if config.weight:
            weights = open_weights(config.weight, config)
            if difference := other_meaning(weights, config):
                logger.warning("%s The config's are used.", difference)
            if config.network.anchors and class_count(weights, config.network):
                anchors = stored_anchors(weights) or config.network.anchors
        return auto_config.choose(config, split, length, anchors)

    values = group.on_leader("choosing the auto values", choose)
    describe_choices(config, values)
    if "mean_over" in config.loss_family.loss_keys and config.loss.mean_over is None:
        # Kept from the run's start, so that the gradient has one size on any number of ranks.
        values["loss.mean_over"] = (stored and stored["loss"].get("mean_over")) or order.batch_size // group.size
    if not config.single_cls:
        values |= {"data.nc": len(split.names), "data.names": split.names}
    config = auto_config.with_values(config, values)
    for notice in training_notices(config):
        logger.warning(notice)
    return config


def _with_precision(config: Config, stored: dict[str, Any] | None, target: str) -> Config:
    """A resumed run keeps the loss scaler that `auto` gave it."""
    if stored and config.ms_loss_scaler == "auto":
        config = config.model_copy(update={"ms_loss_scaler": stored["ms_loss_scaler"]})
    config = build.resolve_precision(config, target)
    if config.ms_loss_scaler == "none" and not has_float32_products(target):
        logger.warning(
            "This card computes convolutions in float16 at every ms_amp_level, and without a loss scale small "
            "gradients become zero. For a new run, pass --ms_loss_scaler dynamic."
        )
    return config


def _splits_of(config: Config) -> set[str]:
    needs = {"train": True, "val": config.run_eval and not config.overfit_batches, "test": config.run_test}
    return {kind for kind, needed in needs.items() if needed}


def _plan_member(
    config: Config, teacher: Teacher | None, dataset: Dataset, order: EpochOrder, session: Session
) -> MemberPlan:
    group = session.group
    schedule = build.create_schedule(config, order)
    group.heartbeat("building the network", WARM_UP)
    sizes = (len(dataset.names), order.batch_size * schedule.accumulate, session.target, group.size)
    step = build.create_step(config, *sizes, group.heartbeat, teacher.config if teacher else None)
    if teacher and teacher.tensors and step.teacher:
        step.teacher.load(teacher.tensors)
    validation = build.create_validation(config, dataset, order, group.size)
    tests = build.create_eval_sets(config, dataset, "test", group.size) if config.run_test else []
    splits = {name: split.fingerprint for name, split in dataset.splits.items() if not name.startswith("test")}
    identity = {"settings": plain_settings(config), "global_batch": order.batch_size, "splits": splits}
    return MemberPlan(
        config, schedule, step, validation, tests, identity | ({"teacher": teacher.mark} if teacher else {})
    )


def _with_batch_size(
    configs: dict[str, Config], frozen: Mapping[str, Teacher], before: int | None, dataset: Dataset, session: Session
) -> dict[str, Config]:
    """Settle `per_batch_size: auto`. `before` is the global batch of the run that is resumed."""
    first = next(iter(configs.values()))
    ranks = session.group.size
    if "per_batch_size" not in first.auto_keys:
        return configs
    if before is None:
        models = [
            (config, frozen[name].config if name in frozen else configs[config.teacher] if config.teacher else None)
            for name, config in configs.items()
        ]
        batch = batch_size.choose(models, dataset, session)
    elif before % ranks:
        raise InputError(
            f"The run cannot be resumed: it chose a batch of {before} images, which {ranks} ranks cannot share evenly. "
            "Start a number of ranks that divides it."
        )
    else:
        batch = before // ranks
        logger.info("per_batch_size is %d, since the run keeps its batch of %d images.", batch, before)
    return {
        name: config.model_copy(
            update={"per_batch_size": batch, "auto_keys": [key for key in config.auto_keys if key != "per_batch_size"]}
        )
        for name, config in configs.items()
    }


def plan_run(job: Job, documents: Mapping[str, dict[str, Any]], session: Session) -> Plan:
    """`documents` has each member's part of the state that the run goes on from."""
    stored = {name: document["settings"] for name, document in documents.items()}
    group = session.group
    configs = {}
    frozen = {}
    build.global_batch(job.shared, group.size)  # refused before the dataset is read
    dataset = session.open_dataset(job.shared, sorted(set().union(*map(_splits_of, job.members.values()))))
    split = dataset.splits["train"]
    for name, config in job.members.items():
        if stored:  # the files of one run keep one name
            config = config.model_copy(update={"recipe_name": stored[name]["recipe_name"]})
        if config.teacher and config.teacher not in job.members:
            frozen[name] = teachers.from_file(config, dataset.names, group)
        configs[name] = _with_precision(config, stored.get(name), session.target)
    batch_before = next((document["global_batch"] for document in documents.values()), None)
    for name, config in _with_batch_size(configs, frozen, batch_before, dataset, session).items():
        if name:
            logger.info("The member %s:", name)
        configs[name] = _adapt(config, split, stored.get(name), frozen.get(name), group)
    check_agreement(configs)
    job = replace(job, members=configs)
    order = build.create_order(job.shared, split, group.size)
    members = {
        name: _plan_member(config, frozen.get(name) or teachers.from_member(name, job, order), dataset, order, session)
        for name, config in configs.items()
    }
    encoders = Encoders(tuple(member.step.loss.target_builder for member in members.values()))
    return Plan(
        job, dataset, order, encoders, build.create_maker(job.shared, split, order, encoders, group.size), members
    )
