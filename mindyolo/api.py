"""The Python API. Settings are the config's keys; a nested one is a dict, or a dotted key in `**{...}`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mindyolo.engine.hook import Hook
from mindyolo.jobs.results import TrainResult


def train(config: str | Path, *, hooks: Sequence[Hook] = (), **settings: Any) -> TrainResult:
    """Train as `train.py --config CONFIG` does, calling `hooks` after any that the config lists."""
    from mindyolo.config.loading import load_config

    loaded = load_config(config, settings)
    from mindyolo.jobs.training import run_training

    return run_training(loaded, hooks)
