"""Reads a config: its `__BASE__` files, the file itself, then overrides. Also writes a run's cfg.yaml."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from mindyolo.config.auto import take_auto
from mindyolo.config.check_names import name_problems
from mindyolo.config.cloud_flags import apply_cloud_paths
from mindyolo.config.data_paths import SOURCE_KEYS, map_paths
from mindyolo.config.errors import Overlay, explain, source_of
from mindyolo.config.recipes import SHIPPED, find_config, is_local
from mindyolo.config.roles import Role, keys_with
from mindyolo.config.schema import FORMAT_VERSION, Config
from mindyolo.errors import InputError, check_format
from mindyolo.io.addresses import is_remote
from mindyolo.io.text import read_yaml

_ALIASES = {"gpu_ids": "devices"}
_DESCRIPTION_KEYS = ("dataset_name", "dataset_dir", "nc", "names")


def read_layers(path: Path, including: tuple[Path, ...] = ()) -> list[Overlay]:
    """The settings of `path` and its bases, weakest first."""
    if path in including:
        raise InputError(f"__BASE__ goes round in a circle: {' -> '.join(map(str, (*including, path)))}.")
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise InputError(f"{path}: a config must be a mapping of keys to values.")
    if "names" in values and "train" in values:
        raise InputError(
            f"{path} describes a dataset. Give it as --data, and a recipe such as yolov5s.yaml as --config."
        )
    return with_bases(values, path, including)


def with_bases(values: Mapping[str, Any], path: Path, including: tuple[Path, ...] = ()) -> list[Overlay]:
    """The layers of settings that stand in the file `path`."""
    values = dict(values)
    if isinstance(version := values.get("format_version"), int):
        check_format(path, "config", version, FORMAT_VERSION)
    bases = values.pop("__BASE__", None) or []
    layers = []
    for base in bases if isinstance(bases, list) else [bases]:
        layers += read_layers(find_config(str(base), path), (*including, path))
    return [*layers, (str(path), values)]


def _deep_merge(base: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in update.items():
        both_mappings = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _deep_merge(merged[key], value) if both_mappings else value
    return merged


def expand(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn dotted keys into nested ones, aliases into their keys, and `data: PATH` into `data.path`."""
    nested: dict[str, Any] = {}
    for written, value in values.items():
        key, *inner = str(written).split(".")
        if isinstance(value, Path):
            value = str(value)
        if key == "data" and not inner and isinstance(value, str):
            inner = ["path"]
        for part in reversed(inner):
            value = {part: value}
        nested = _deep_merge(nested, {_ALIASES.get(key, key): value})
    return nested


def _inherited_data(base: dict[str, Any], update: dict[str, Any]) -> dict[str, Any]:
    """What is left of `base` once `update` points at another dataset: COCO's names must not leak into it."""
    dropped: set[str] = set()
    describes_another = any(base.get(key) for key in (*SOURCE_KEYS, "dataset_name"))
    if update.get("path") and update["path"] != base.get("path") and describes_another:
        dropped = {*SOURCE_KEYS, *_DESCRIPTION_KEYS}
    elif base.get("dataset_name") == "coco" and any(update.get(key) for key in ("train_set", "train_anno_path")):
        dropped = {"path"}
    if "names" in update:
        dropped.add("nc")
    if "nc" in update and isinstance(base.get("names"), list) and str(len(base["names"])) != str(update["nc"]):
        dropped.add("names")
    return {key: value for key, value in base.items() if key not in dropped}


def _inherited_rows(base: dict[str, Any], update: dict[str, Any]) -> dict[str, Any]:
    """`base` without the replacements for a list of rows that `update` writes anew."""
    replaced = base.get("replace_rows")
    backbone = base.get("backbone")
    if not isinstance(replaced, dict) or not isinstance(backbone, list):
        return base
    part = {number: "backbone" if str(number) in map(str, range(len(backbone))) else "head" for number in replaced}
    kept = {number: row for number, row in replaced.items() if part[number] not in update}
    return base | {"replace_rows": {} if update.get("replace_rows") == {} else kept}


def _without_family(merged: dict[str, Any], before: Sequence[Overlay]) -> dict[str, Any]:
    """What is left for another family: a shipped recipe's loss and NMS setting were those of its own."""

    def is_users(*key: str) -> bool:
        return not Path(source_of(key, before)).is_relative_to(SHIPPED)

    kept = {key: value for key, value in merged.items() if key != "exec_nms" or is_users(key)}
    if isinstance(kept.get("loss"), dict):
        kept["loss"] = {key: value for key, value in kept["loss"].items() if is_users("loss", key)}
    return kept


def build_config(layers: Sequence[Overlay], check_names: bool = True) -> Config:
    """Merge `layers`, weakest first, and check the result."""
    layers = [(source, expand(values)) for source, values in layers]
    merged: dict[str, Any] = {}
    auto: list[str] = []
    for number, (source, written) in enumerate(layers):
        if "models" in written:
            raise InputError(f"{source} lists several models, and one is needed here. Give a member's own config.")
        values, auto = take_auto(written, auto)
        if isinstance(merged.get("data"), dict) and isinstance(values.get("data"), dict):
            merged["data"] = _inherited_data(merged["data"], values["data"])
        if isinstance(old := merged.get("network"), dict) and isinstance(new := values.get("network"), dict):
            merged["network"] = _inherited_rows(old, new)
            if len({str(each["model_name"]) for each in (old, new) if "model_name" in each}) > 1:
                merged = _without_family(merged, layers[:number])
        if "per_batch_size" in written:
            if values.get("batch_size"):
                raise InputError(f"{source}: batch_size and per_batch_size are both given; keep one.")
            merged.pop("batch_size", None)
        merged = _deep_merge(merged, values)
    try:
        config = Config.model_validate(merged | {"auto_keys": auto})
    except ValidationError as error:
        raise explain(error, Config, layers) from None
    if check_names and not config.plugins:  # else the job checks them, once it has run the plugins
        for key, problem in name_problems(config):
            raise InputError(f"{source_of(key, layers)}: {problem}")
    if needs_eval := [key for key in sorted(keys_with(Role.NEEDS_EVALUATION)) if getattr(config, key)]:
        if not config.run_eval and "run_eval" in layers[-1][1]:
            raise InputError(f"{needs_eval[0]} needs evaluation, but run_eval is False. Remove one of the two.")
        config = config.with_values({"run_eval": True})
    return apply_cloud_paths(config)


def named_config(layers: Sequence[Overlay], recipe_name: str) -> Config:
    """`build_config`, with `recipe_name` where no layer gives one."""
    config = build_config(layers)
    return config.with_values({"recipe_name": config.recipe_name or recipe_name})


def load_config(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """Load a config file or shipped recipe. `overrides` may use dotted keys, as flags do."""
    found = find_config(path)
    return named_config([*read_layers(found), ("The command line", dict(overrides or {}))], found.stem)


def _absolute(path: str) -> str:
    return path if is_remote(path) else str(Path(path).expanduser().absolute())


def _unsigned(address: str) -> str:
    """Without a password or signature, which must not be stored."""
    address = re.sub(r"(?<=://)[^/]*@", "", address, count=1)
    return address.partition("?")[0] if re.search(r"(?i)[?&][\w-]*(sig|token|key|credential)", address) else address


def plain_settings(config: Config) -> dict[str, Any]:
    """The settings that repeat a run from any folder, as plain values."""
    absolute = config.data if config.data_url or config.multi_data_url else map_paths(config.data, _absolute)
    left_out = {"name", "resume", "per_batch_size" if config.batch_size else "batch_size"}
    values = config.model_copy(update={"data": absolute}).model_dump(mode="json", exclude=left_out)
    for owner, key in ((values, "weight"), (values, "ema_weight"), (values["optimizer"], "checkpoint_path")):
        owner[key] = _absolute(owner[key]) if is_local(owner[key]) else _unsigned(owner[key])
    if Path(config.teacher).suffix or "/" in config.teacher:  # else it names a member
        values["teacher"] = _absolute(config.teacher) if is_local(config.teacher) else _unsigned(config.teacher)
    values["plugins"] = [_absolute(plugin) if plugin.endswith(".py") else plugin for plugin in config.plugins]
    return {"format_version": values.pop("format_version"), **values}


def leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Plain settings under their dotted keys."""
    for key, value in values.items():
        if isinstance(value, dict) and not prefix:
            yield from leaves(value, f"{key}.")
        else:
            yield f"{prefix}{key}", value


class _Dumper(yaml.SafeDumper):
    """Writes a layer row, or a list of plain values, on one line."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        plain = [not isinstance(item, list | dict) for item in data]
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=any(plain) or not data)


_Dumper.add_representer(list, _Dumper.represent_list)


def as_yaml(settings: Mapping[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
