"""Finds a student's teacher: a weight file, which stays frozen, or another member of the run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mindyolo.checkpoint.ckpt_io import checksum
from mindyolo.checkpoint.transfer import class_count, fit_weights
from mindyolo.config.load import plain_settings
from mindyolo.config.multi_model import Job
from mindyolo.config.schema import Config
from mindyolo.data.sampler import EpochOrder
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.checkpointer import share_tensors
from mindyolo.engine.step import Tensors
from mindyolo.errors import InputError
from mindyolo.export.backends import is_exported
from mindyolo.jobs import build
from mindyolo.jobs.banner import inference_settings
from mindyolo.jobs.load_model import open_trained, with_stored_anchors

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Teacher:
    config: Config
    mark: str
    """The member's name, or a checksum of the file's tensors."""
    tensors: Tensors | None = None


def from_file(student: Config, names: Sequence[str], group: HostGroup) -> Teacher:
    """Only rank 0 reads it."""
    tensors: Tensors = {}

    def refusal(reason: str) -> InputError:
        return InputError(f"The teacher {student.teacher} does not fit: {reason}.")

    def read() -> dict[str, Any]:
        if is_exported(student.teacher):
            raise refusal("it is an exported file. Give its .ckpt file")
        hint = "Use it as a member with its config and `weight`, or give one of our files."
        try:
            config, weights = open_trained(
                {"weight": student.teacher, "data.cache_dir": student.data.cache_dir}, {}, hint
            )
        except InputError as error:
            raise InputError(f"The teacher cannot be opened. {error}") from None
        config, count = with_stored_anchors(config, weights), class_count(weights, config.network)
        if count != len(names) or weights.names not in (None, list(names)):
            theirs = f"the classes {', '.join(weights.names[:8])}" if weights.names else f"{count} classes"
            hint = "List them in its order as data.names" if set(weights.names or ()) == set(names) else "Use another"
            raise refusal(f"it has {theirs}, and this run has {', '.join(names[:8])}. {hint}")
        if config.data.rgb != student.data.rgb:
            raise refusal("it takes its colours in another order (image_transpose). Give the student the same")
        if weights.description and config.img_size != student.img_size:
            logger.warning("The teacher was trained at %d px, and teaches at %d.", config.img_size, student.img_size)
        network = build.create_eval_network(config.model_copy(update={"ms_amp_level": "O0"}), len(names))
        tensors.update(fit_weights(weights, network, network.initial_tensors(0), names, strict=True, training=False))
        return inference_settings(plain_settings(config))

    config = Config.model_validate(group.on_leader("reading the teacher", read))
    shared = share_tensors(tensors, group)
    return Teacher(config, checksum("", shared), shared)


def from_member(name: str, job: Job, order: EpochOrder) -> Teacher | None:
    student = job.members[name]
    if not student.teacher:
        return None
    if student.teacher == name:
        raise InputError(f"The member {name} is its own teacher. Name another member, or a weight file.")
    config = job.members[student.teacher]
    schedules = (build.create_schedule(each, order) for each in (student, config))
    if job.mode == "parallel" and len({(s.accumulate, s.ramp_accumulation and s.warmup) for s in schedules}) > 1:
        raise InputError(
            f"{name} and its teacher {student.teacher} must update at the same batches. "
            "Give both one accumulate, or with auto_accumulate, one warm-up."
        )
    return Teacher(config, student.teacher)
