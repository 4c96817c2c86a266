"""Finds a student's teacher: a weight file, which stays frozen, or another model of the run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mindyolo.checkpoint.ckpt_io import checksum
from mindyolo.checkpoint.transfer import class_count, fit_weights
from mindyolo.checkpoint.weights import Weights
from mindyolo.config.load import plain_settings
from mindyolo.config.model_spec import ModelSpec, inference_settings
from mindyolo.config.multi_model import Job
from mindyolo.config.schema import Config
from mindyolo.data.sampler import EpochOrder
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.checkpointer import share_tensors
from mindyolo.engine.step import Tensors
from mindyolo.errors import InputError
from mindyolo.export.backends import is_exported
from mindyolo.jobs import build, data_setup
from mindyolo.jobs.load_model import open_trained, with_stored_anchors
from mindyolo.models.layers.primitives import LayerOptions

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Teacher:
    model: ModelSpec
    identity: str
    """The other model's name, or a checksum of the file's tensors. A resume must find the same."""
    tensors: Tensors | None = None
    """None for another model of the run, whose weights change."""


def _refusal(student: Config, reason: str) -> InputError:
    return InputError(f"The teacher {student.teacher} does not fit: {reason}.")


def _check_classes(student: Config, names: Sequence[str], weights: Weights, count: int | None) -> None:
    if count == len(names) and weights.names in (None, list(names)):
        return
    theirs = f"the classes {', '.join(weights.names[:8])}" if weights.names else f"{count} classes"
    hint = "List them in its order as data.names" if set(weights.names or ()) == set(names) else "Use another"
    raise _refusal(student, f"it has {theirs}, and this run has {', '.join(names[:8])}. {hint}")


def _read(student: Config, names: Sequence[str]) -> tuple[dict[str, Any], Tensors]:
    """The file's settings and tensors."""
    if is_exported(student.teacher):
        raise _refusal(student, "it is an exported file. Give its .ckpt file")
    hint = "List it under `models` with its config and `weight`, or give one of our files."
    try:
        config, weights = open_trained({"weight": student.teacher, "data.cache_dir": student.data.cache_dir}, {}, hint)
    except InputError as error:
        raise InputError(f"The teacher cannot be opened. {error}") from None
    config = with_stored_anchors(config, weights)
    model = ModelSpec.of(config)
    _check_classes(student, names, weights, class_count(weights, model.network))
    if model.rgb != student.data.rgb:
        raise _refusal(student, "it takes its colours in another order (image_transpose). Give the student the same")
    if weights.description and model.img_size != student.img_size:
        logger.warning("The teacher was trained at %d px, and teaches at %d.", model.img_size, student.img_size)
    network = build.create_network(model, len(names), LayerOptions())
    tensors = fit_weights(weights, network, network.initial_tensors(0), names, strict=True, training=False)
    return inference_settings(plain_settings(config)), tensors


def from_file(student: Config, names: Sequence[str], group: HostGroup) -> Teacher:
    """Only rank 0 reads it."""
    tensors: Tensors = {}

    def read() -> dict[str, Any]:
        settings, found = _read(student, names)
        tensors.update(found)
        return settings

    model = ModelSpec.from_stored(group.on_leader("reading the teacher", read))
    shared = share_tensors(tensors, group)
    return Teacher(model, checksum("", shared), shared)


def teacher_of(name: str, configs: Mapping[str, Config], from_files: Mapping[str, Teacher]) -> Teacher | None:
    """`configs` and `from_files` are by the names of the run's models."""
    teacher = configs[name].teacher
    if name in from_files or not teacher:
        return from_files.get(name)
    if teacher == name:
        raise InputError(f"The model {name} is its own teacher. Name another model, or a weight file.")
    return Teacher(ModelSpec.of(configs[teacher]), teacher)


def check_same_updates(job: Job, order: EpochOrder) -> None:
    """A student that takes turns with its teacher by batch needs the teacher's weights fixed within each update."""

    def rhythm(config: Config) -> tuple[int, int]:
        schedule = data_setup.create_schedule(config, order)
        return schedule.accumulate, schedule.warmup_batches if schedule.ramp_accumulation else 0

    for name, student in job.models.items():
        teacher = job.models.get(student.teacher) if student.teacher else None
        if teacher and job.mode == "parallel" and rhythm(student) != rhythm(teacher):
            raise InputError(
                f"{name} and its teacher {student.teacher} must update at the same batches. "
                "Give both one accumulate, or with auto_accumulate, one warm-up."
            )
