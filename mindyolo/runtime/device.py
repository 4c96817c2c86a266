"""Chooses and sets up the device."""

import logging
import os

from mindyolo.config.schema import Config
from mindyolo.errors import InputError
from mindyolo.runtime.framework import ms
from mindyolo.runtime.host import core_share
from mindyolo.runtime.layout import Layout
from mindyolo.runtime.libraries import NEEDS, why_absent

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


def _device_id(config: Config, layout: Layout, target: str, count: int) -> int | None:
    if config.devices and len(config.devices) != layout.local_size and layout.launcher != "msrun":
        raise InputError(
            f"--devices names {len(config.devices)} devices for the {layout.local_size} ranks on this host."
        )
    if target == "CPU" or (layout.launcher == "msrun" and not config.devices):
        return None
    if config.devices:
        chosen = config.devices[layout.local_rank % len(config.devices)]
    elif layout.device_id is not None:
        chosen = layout.device_id
    else:  # srun --gpus-per-task=1 shows each task its own device as number 0
        chosen = 0 if layout.launcher == "slurm" and count == 1 else layout.local_rank
    if chosen >= count:
        raise InputError(
            f"Rank {layout.rank} needs {target} device {chosen}, but its host has {count}. Start fewer ranks."
        )
    return chosen


def _threads(layout: Layout) -> int:
    """Idle threads spin, so processes that share cores unknown to each other should each be given fewer."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(core_share(layout), int(limit)) if limit.isdecimal() and int(limit) else core_share(layout)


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


def select_device(config: Config, layout: Layout) -> str:
    """Set MindSpore's device and return its kind. A named device that is absent is an error, never a fallback."""
    wanted = [target for target in NEEDS if config.device_target in ("auto", target)]
    target, count = next(((target, count) for target in wanted if (count := _count(target))), ("CPU", 1))
    if config.device_target not in ("auto", target):
        raise InputError(
            f"device_target is {config.device_target}, but MindSpore finds no such device: "
            f"{why_absent(config.device_target)}, or pass --device_target CPU."
        )
    if config.jit_backend == "GE" and target != "Ascend":
        raise InputError(f"jit_backend GE needs Ascend, and this run is on {target}. Use ms_backend.")
    choice = (target, _device_id(config, layout, target, count))
    if not _selected:
        _set_device(*choice, threads=_threads(layout))
        _selected.append(choice)
    elif _selected != [choice]:
        raise InputError(f"This process already uses {_selected[0][0]}; another device needs another process.")
    if config.precision_mode and target == "Ascend":
        ms.device_context.ascend.op_precision.precision_mode(config.precision_mode)
    elif config.precision_mode:
        logger.warning("precision_mode has no effect on %s; it is a setting of Ascend.", target)
    ms.set_recursion_limit(config.max_call_depth)
    return target
