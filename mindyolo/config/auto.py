"""The value `auto`: a key keeps what it inherited for now, and is marked as one that the run may choose."""

from collections.abc import Mapping
from typing import Any

from mindyolo.errors import InputError

# Each key that takes `auto`, with the keys that settle it too when they are written: their values were meant for it.
AUTO_KEYS = {
    "per_batch_size": ("batch_size",),
    "optimizer.optimizer": (),
    "optimizer.lr_init": (),
    "optimizer.gp_weight_decay": (),
    "optimizer.warmup_epochs": (),
    "optimizer.min_warmup_step": (),
    "optimizer.warmup_bias_lr": (),
    "optimizer.cooldown_epochs": (),
    "ema_ramp": (),
    "bn_momentum": (),
    "loss.scale_gains": ("loss.box", "loss.obj", "loss.cls"),
    "close_mosaic": ("data.train_transforms",),
    "network.anchors": (),
}
ABSENT = object()


def value_at(values: Mapping[str, Any], key: str) -> Any:
    """The value of a key such as `optimizer.lr_init` in nested settings."""
    section, _, name = key.rpartition(".")
    owner = values.get(section) if section else values
    return owner.get(name, ABSENT) if isinstance(owner, Mapping) else ABSENT


def take_auto(layer: dict[str, Any], before: list[str]) -> tuple[dict[str, Any], list[str]]:
    """`layer` without its `auto` values, and the keys that are `auto` once it lies over those `before`."""
    written = {key: value_at(layer, key) for key in AUTO_KEYS}
    marked = [key for key, value in written.items() if value in ("auto", ["auto"])]  # a list flag gives a list
    layer = {key: dict(value) if isinstance(value, dict) else value for key, value in layer.items()}
    for key in marked:
        section, _, name = key.rpartition(".")
        del (layer[section] if section else layer)[name]
    still = [key for key in before if all(value_at(layer, other) is ABSENT for other in (key, *AUTO_KEYS[key]))]
    return layer, [key for key in AUTO_KEYS if key in marked or key in still]


def refuse_auto_batch(flags: Mapping[str, Any]) -> None:
    """For the commands other than `train`."""
    if flags.get("per_batch_size") == "auto":
        raise InputError("--per_batch_size auto is for training. Give a number here.")
