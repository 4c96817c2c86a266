"""Turns ModelArts' flags, where they name local folders, into the ordinary path settings."""

from pathlib import Path
from typing import Any

from mindyolo.config.recipes import is_local
from mindyolo.config.schema import CloudSettings, Config
from mindyolo.config.sources import SOURCE_KEYS, map_paths
from mindyolo.errors import InputError


def _weight(config: Config) -> str:
    if (config.weight and not is_local(config.weight)) or not (config.ckpt_url or Path(config.ckpt_dir).exists()):
        return config.weight
    place = Path(config.ckpt_url or config.ckpt_dir)
    if not place.is_dir():
        return str(place)
    if config.weight:
        return str(place / config.weight)
    found = sorted(place.glob("*.ckpt"))
    if len(found) > 1 or (config.ckpt_url and not found):
        raise InputError(f"{place} holds {len(found)} .ckpt files. Name the one to load with --weight.")
    return str(found[0]) if found else ""


def apply_cloud_paths(config: Config) -> Config:
    """Return `config` with the cloud flags spent, so that its cfg.yaml does not apply them twice."""
    defaults = CloudSettings()
    if all(getattr(config, key) == value for key, value in defaults):
        return config
    for key, value in config:
        if key in CloudSettings.model_fields and "://" in str(value):
            raise InputError(f"{key} is {value}, but remote storage is not built yet. Give a local folder.")
    update: dict[str, Any] = {**dict(defaults), "weight": _weight(config)}
    if config.train_url:
        update["save_dir"] = config.train_url
    root = Path(config.data_url or config.data_dir)
    if config.data_url or config.data_dir != defaults.data_dir or root.is_dir():
        data = map_paths(config.data, lambda path: str(root / path))
        only_path = not any(getattr(data, key) for key in SOURCE_KEYS if key != "path")
        if only_path and (not data.path or (data.dataset_name == "coco" and not Path(data.path).exists())):
            # The recipe's ./coco is not in the folder, so the folder is itself the dataset.
            data = data.model_copy(update={"path": str(root), "dataset_name": "", "nc": None, "names": None})
        update["data"] = data
    return config.model_copy(update=update)
