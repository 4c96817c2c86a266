"""Sets up a job of one process, which has no group of ranks and no watchdog."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mindyolo.config.schema import Config
from mindyolo.config.settings import LEVELS
from mindyolo.config.warnings import retired_notices
from mindyolo.distributed.launcher_env import detect_rank_info
from mindyolo.errors import InputError
from mindyolo.io.logging import Output
from mindyolo.runtime.device import select_device
from mindyolo.runtime.host import on_terminal

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def screen(settings: Mapping[str, Any]) -> Iterator[None]:
    with Output(bars=on_terminal(detect_rank_info())) as output:
        level = str(settings.get("log_level", "")).upper()
        output.set_level(level if level in LEVELS else "INFO")  # the config refuses a wrong one
        yield


def one_device(config: Config, job: str, notices: Sequence[str]) -> str:
    """Choose the device, and return its kind."""
    rank_info = detect_rank_info()
    if rank_info.size > 1 or len(config.devices) > 1:
        raise InputError(f"{job} runs on one device. Start it without a launcher, and name at most one in --devices.")
    for notice in (*retired_notices(config), *notices):
        logger.warning(notice)
    return select_device(config, rank_info)
