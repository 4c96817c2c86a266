"""Chooses and sets up the device."""

import logging
import os

from mindyolo.config.schema import Config
from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.errors import InputError
from mindyolo.runtime import cards, toolkits
from mindyolo.runtime.host import core_share
from mindyolo.runtime.ms import ms

logger = logging.getLogger(__name__)
_selected: list[tuple[str, int | None]] = []  # MindSpore allows one choice in a process


def _count(target: str) -> int:
    context = getattr(ms.device_context, target.lower())
    if not context.is_available():
        return 0
    # MindSpore counts the devices of the current target alone.
    ms.set_context(device_target=target)
    try:
        return int(context.device_count())
    except (RuntimeError, ValueError):
        return 0


def _refusal(target: str, present: int, problems: list[str]) -> InputError:
    variable = cards.VENDORS[target].visibility_variable
    if present:
        summary = f"This host has {present} {target} card{'s' * (present > 1)}, which MindSpore cannot use."
        problems = problems or [
            f"The driver shows MindSpore no device. Check {variable}, your right to open the device files, "
            f"and what `{'npu-smi info' if target == 'Ascend' else 'nvidia-smi'}` says."
        ]
    elif cards.are_hidden(target):
        summary = f"device_target is {target}, but {variable} hides every card."
    else:
        summary = f"device_target is {target}, but this host has no such card. In a container, pass the devices in."
    listed = "".join(f"\n  - {problem}" for problem in problems)
    return InputError(f"{summary}{listed}\nTo run on the CPU instead, pass --device_target CPU.")


def _find_target(wanted: str, ranks: int) -> tuple[str, int]:
    """The kind of device and their number. A card that is present but unusable is an error, never a fallback."""
    refusals = []
    for target in (each for each in cards.VENDORS if wanted in ("auto", each)):
        if count := 0 if cards.are_hidden(target) else _count(target):
            problems = toolkits.cann.problems_after_loading(ranks) if target == "Ascend" else []
            if not problems:
                return target, count
            refusals.append(_refusal(target, count, problems))
        elif (present := cards.card_count(target)) or wanted == target:
            problems = [] if cards.are_hidden(target) else toolkits.why_no_device(target)
            refusals.append(_refusal(target, present, problems))
    if refusals:
        raise refusals[0]
    return "CPU", 1


def _device_id(config: Config, rank_info: RankInfo, target: str, count: int) -> int | None:
    if config.devices and len(config.devices) != rank_info.local_size and rank_info.launcher != "msrun":
        raise InputError(
            f"--devices names {len(config.devices)} devices for the {rank_info.local_size} ranks on this host."
        )
    if target == "CPU" or (rank_info.launcher == "msrun" and not config.devices):
        return None
    if config.devices:
        chosen = config.devices[rank_info.local_rank % len(config.devices)]
    elif rank_info.device_id is not None:
        chosen = rank_info.device_id
    else:  # srun --gpus-per-task=1 shows each task its own device as number 0
        chosen = 0 if rank_info.launcher == "slurm" and count == 1 else rank_info.local_rank
    if chosen >= count:
        raise InputError(
            f"Rank {rank_info.rank} needs {target} device {chosen}, but its host has {count}. Start fewer ranks."
        )
    return chosen


def _threads(rank_info: RankInfo) -> int:
    """Idle threads spin, so processes that share cores unknown to each other should each be given fewer."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(core_share(rank_info), int(limit)) if limit.isdecimal() and int(limit) else core_share(rank_info)


def _set_device(target: str, device_id: int | None, threads: int) -> None:
    try:
        ms.set_device(target, device_id)
        if target == "CPU":
            ms.device_context.cpu.op_tuning.threads_num(threads)
    except RuntimeError:  # the user's program has computed with MindSpore already, which fixed the device
        in_use = ms.get_context("device_target"), ms.get_context("device_id")
        if in_use[0] != target or device_id not in (None, in_use[1]):
            raise InputError(
                f"This process has already computed on {in_use[0]} {in_use[1]}, and MindSpore cannot change device. "
                "Start the run before any other use of MindSpore."
            ) from None


def select_device(config: Config, rank_info: RankInfo) -> str:
    """Set MindSpore's device and return its kind."""
    target, count = _find_target(config.device_target, rank_info.size)
    if config.jit_backend == "GE" and target != "Ascend":
        raise InputError(f"jit_backend GE needs Ascend, and this run is on {target}. Use ms_backend.")
    choice = (target, _device_id(config, rank_info, target, count))
    if not _selected:
        _set_device(*choice, threads=_threads(rank_info))
        _selected.append(choice)
    elif _selected != [choice]:
        raise InputError(f"This process already uses {_selected[0][0]}; another device needs another process.")
    if target == "Ascend":
        toolkits.cann.warn_of_version()
    if config.precision_mode and target == "Ascend":
        ms.device_context.ascend.op_precision.precision_mode(config.precision_mode)
    elif config.precision_mode:
        logger.warning("precision_mode has no effect on %s; it is a setting of Ascend.", target)
    ms.set_recursion_limit(config.max_call_depth)
    return target


def has_float32_products(target: str) -> bool:
    """The matrix unit of an Ascend 910A has no float32: it computes convolutions and matrix products in float16."""
    return target != "Ascend" or ms._c_expression.MSContext.get_instance().get_ascend_soc_version() != "ascend910"
