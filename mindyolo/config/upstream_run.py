"""Reads the cfg.yaml that a run of upstream MindYOLO saves. It is a dump of Python objects; none is created."""

import logging
import os
import re
from pathlib import Path
from typing import Any

from mindyolo.errors import InputError
from mindyolo.io.text import peek_text, read_text
from mindyolo.io.yaml_parser import MAX_YAML_BYTES, parse_yaml

logger = logging.getLogger(__name__)

ADVICE = "Give the config that the run was started with, and its flags."
_SECTION_TAG = re.compile(r"^\w+: (&\w+ )?!!python/object(/new)?:mindyolo\.utils\.config\.Config\s*$", re.MULTILINE)
# What that run found or worked out. A new run does so again.
_OF_THE_OLD_RUN = ("config", "rank", "rank_size", "total_batch_size", "save_dir", "ckpt_save_dir", "sync_lock_dir")
_COPIED_TO_OPTIMIZER = ("epochs", "nbs", "accumulate", "total_batch_size")


def is_upstream_run_config(path: Path) -> bool:
    return os.path.isfile(path) and _SECTION_TAG.search(peek_text(str(path))) is not None


def _unwrapped(value: Any) -> Any:
    """PyYAML writes the items of a dict's subclass under `dictitems`, beside its attributes under `state`."""
    if isinstance(value, list):
        return [_unwrapped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "dictitems" in value:
        return _unwrapped(value["dictitems"])
    return {key: _unwrapped(item) for key, item in value.items()}


def read_upstream_run_config(path: Path) -> dict[str, Any]:
    """The settings that the run was given."""
    saved = _unwrapped(parse_yaml(read_text(path, MAX_YAML_BYTES), str(path), ignore_python_tags=True))
    if not isinstance(saved, dict) or "network" not in saved:
        raise InputError(f"{path} was saved by a run of upstream MindYOLO, but it does not hold the network. {ADVICE}")
    values = {key: value for key, value in saved.items() if key not in _OF_THE_OLD_RUN}
    if values.get("auto_accumulate"):
        values.pop("accumulate", None)
    if isinstance(optimizer := values.get("optimizer"), dict):
        values["optimizer"] = {key: value for key, value in optimizer.items() if key not in _COPIED_TO_OPTIMIZER}
    if saved.get("config"):
        values["recipe_name"] = Path(str(saved["config"])).stem
    ranks = saved.get("rank_size", 1)
    on_ranks = f" It had {ranks} devices, and per_batch_size is the batch of one." if ranks != 1 else ""
    logger.info(
        "%s was saved by a run of upstream MindYOLO. Its settings are used, but not its folder.%s", path, on_ranks
    )
    return values
