"""Turns ModelArts' and OpenI's flags into the ordinary settings, as far as that needs no store."""

import json
import os
from pathlib import Path
from typing import Any

from mindyolo.config.data_paths import ARCHIVE_SUFFIXES, SOURCE_KEYS, map_paths
from mindyolo.config.recipes import is_local
from mindyolo.config.schema import Config
from mindyolo.config.sections import DataConfig
from mindyolo.config.settings import CloudSettings
from mindyolo.errors import InputError
from mindyolo.io.addresses import bucket_and_key, in_cloud_job, is_remote, join, last_part

_ADDRESSES = ("data_url", "train_url", "result_url", "ckpt_url", "multi_data_url", "pretrain_url")
_LISTS = {"multi_data_url": "dataset", "pretrain_url": "model"}


def is_archive(address: str) -> bool:
    return address.lower().endswith(ARCHIVE_SUFFIXES)


def openi_list(config: Config, key: str) -> list[tuple[str, str]]:
    """Each entry's address and name. A copy that the platform has mounted is taken in place of the address."""
    kind = _LISTS[key]
    found = []
    try:
        for entry in json.loads(getattr(config, key) or "[]"):
            mounted = entry.get("containerPath", "")
            usable = mounted and (Path(mounted).is_file() or any(Path(mounted).glob("*")))
            found.append((_checked(key, mounted if usable else entry[f"{kind}_url"]), entry.get(f"{kind}_name", "")))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f'{key} must be a JSON list such as [{{"{kind}_url": "s3://bucket/path"}}].') from None
    return found


def _checked(key: str, address: str) -> str:
    if is_remote(address):
        bucket_and_key(address)
    elif "://" in address:
        raise InputError(f"{key} cannot be a {address.partition('://')[0]}:// address. Give a folder, obs:// or s3://.")
    return address


def _weight(config: Config) -> str:
    """It may be a remote folder or an archive, in which the job looks for the file."""
    if config.weight and not is_local(config.weight):
        return config.weight
    source = config.ckpt_url
    models = openi_list(config, "pretrain_url")
    if models and not source:
        named = [address for address, name in models if config.weight in {name, last_part(address)} - {""}]
        if len(named) == 1:
            return named[0]
        if len(models) > 1:
            listed = ", ".join(name or last_part(address) for address, name in models)
            raise InputError(f"pretrain_url lists {listed}. Name the one to load with --weight.")
        source = models[0][0]
    if is_remote(source) or is_archive(source):
        return join(source, config.weight) if config.weight and not source.endswith(".ckpt") else source
    place = Path(source or config.ckpt_dir)
    if not source and not place.exists():
        return config.weight
    if not place.is_dir():
        return str(place)
    if config.weight:
        return str(place / config.weight)
    found = sorted(place.glob("*.ckpt"))
    if len(found) > 1 or (source and not found):
        raise InputError(f"{place} holds {len(found)} .ckpt files. Name the one to load with --weight.")
    return str(found[0]) if found else ""


def _inside(data: DataConfig, folder: Path) -> tuple[DataConfig, list[str]]:
    """Also returns the local paths."""
    paths: list[str] = []

    def move(path: str) -> str:
        paths.append(path if is_remote(path) else str(folder / path))
        return paths[-1]

    return map_paths(data, move), [path for path in paths if not is_remote(path)]


def rooted(data: DataConfig, root: Path, *others: Path) -> DataConfig:
    """`data` with its relative paths inside `root`, or inside the first of `others` if they are only there."""
    for folder in (root, *others):
        moved, paths = _inside(data, folder)
        if paths and all(map(os.path.exists, paths)):
            return moved
    only_path = not any(getattr(data, key) for key in SOURCE_KEYS if key != "path")
    if only_path and not is_remote(data.path) and (not data.path or data.dataset_name == "coco"):
        # The recipe's ./coco is not in the folder, so the folder is itself the dataset.
        names = {"nc": None, "names": None} if data.dataset_name == "coco" else {}
        return data.model_copy(update={"path": str(folder), "dataset_name": "", **names})
    return moved


def _with_job_variables(config: Config) -> Config:
    """ModelArts can hand a job's inputs and outputs over as variables in place of flags."""
    found = {key: os.environ.get(key) or os.environ.get(key.upper()) for key in _ADDRESSES if not getattr(config, key)}
    return config.model_copy(update={key: value for key, value in found.items() if value})


def _check_addresses(config: Config) -> None:
    for key in ("data_url", "train_url", "result_url", "ckpt_url", "save_dir", "resume"):
        _checked(key, getattr(config, key))
    for key in ("path", "dataset_dir"):
        _checked(f"data.{key}", getattr(config.data, key))
    sets = config.data.model_copy(update={"path": "", "dataset_dir": ""})
    if sets != map_paths(sets, lambda path: "" if is_remote(path) else path):
        raise InputError(
            "A split cannot be a remote address. Give its dataset's as data.dataset_dir, and the split within it."
        )
    if config.train_url and config.result_url and config.train_url != config.result_url:
        raise InputError("train_url and result_url name two output folders. Keep one.")


def _resumed_in_place(config: Config) -> Config:
    parent, _, name = config.resume.rstrip("/").rpartition("/")
    if (
        not bucket_and_key(config.resume)[1]
        or name.endswith((".ckpt", ".safetensors"))
        or config.name not in ("", name)
    ):
        raise InputError(
            f"--resume {config.resume} must be a run's folder, which goes on in place, with no other --name."
        )
    return config.model_copy(update={"save_dir": parent, "name": name})


def apply_cloud_paths(config: Config) -> Config:
    """Return `config` with the cloud flags spent, so that its cfg.yaml does not apply them twice.

    Those stay whose data must first be copied or unpacked; the data's paths are then still relative to them.
    """
    config = _with_job_variables(config) if in_cloud_job() else config
    defaults = CloudSettings()
    _check_addresses(config)
    if (config.enable_modelarts or in_cloud_job()) and not config.resume:  # the platform reruns the very same command
        config = config.model_copy(update={"resume": "auto"})
    if any(getattr(config, key) != value for key, value in defaults):
        update: dict[str, Any] = {**dict(defaults), "weight": _weight(config)}
        update["save_dir"] = config.train_url or config.result_url or config.save_dir
        if is_remote(update["weight"]):
            del update["ckpt_dir"]
        root = Path(config.data_url or config.data_dir)
        listed = bool(openi_list(config, "multi_data_url"))
        if (
            listed
            or is_archive(config.data_url)
            or any(map(is_remote, (config.data_url, config.data.path, config.data.dataset_dir)))
        ):
            update |= {"data_dir": config.data_dir}
            update |= {"multi_data_url": config.multi_data_url} if listed else {"data_url": config.data_url}
        elif config.data_url or config.data_dir != defaults.data_dir or root.is_dir():
            update["data"] = rooted(config.data, root)
        config = config.model_copy(update=update)
    return _resumed_in_place(config) if is_remote(config.resume) else config
