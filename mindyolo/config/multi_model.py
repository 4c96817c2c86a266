"""A training job's models. A config with no `models` list is a job of one member, which has no name."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mindyolo.config.errors import Overlay
from mindyolo.config.load import (
    expand,
    leaves,
    load_config,
    named_config,
    plain_settings,
    read_layers,
    with_bases,
)
from mindyolo.config.recipes import SHIPPED, find_config
from mindyolo.config.roles import Role, keys_with
from mindyolo.config.schema import FORMAT_VERSION, Config
from mindyolo.errors import InputError

MODES = ("parallel", "sequential")
_MODE = "models_interact_mode"
_MODELS = "models"
_FLAGS = "The command line"
_OF_A_MEMBER = keys_with(Role.PER_MODEL)
_OF_A_MODEL = keys_with(Role.DEFINES_MODEL)
_FOLDERS = ("state", "logs", "weights", "plots", "summary")


@dataclass(frozen=True)
class Job:
    members: dict[str, Config]
    """By name, which is also the member's subfolder."""
    mode: str = MODES[0]
    name: str = ""
    """A joint run's, where it must be named after its config."""

    @property
    def is_joint(self) -> bool:
        return "" not in self.members

    @property
    def shared(self) -> Config:
        """For the keys that are no member's own."""
        first = next(iter(self.members.values()))
        return first.with_values({"recipe_name": self.name}) if self.name else first

    def settings(self) -> dict[str, Any]:
        """What cfg.yaml holds."""
        if not self.is_joint:
            return plain_settings(self.members[""])
        models = [{"name": name, **plain_settings(config)} for name, config in self.members.items()]
        return {"format_version": FORMAT_VERSION, "recipe_name": self.name, _MODE: self.mode, _MODELS: models}


def _common(config: Config) -> Iterator[tuple[str, Any]]:
    values = {"name": config.name, "resume": config.resume} | plain_settings(config)
    yield from ((key, value) for key, value in leaves(values) if not {key, key.partition(".")[0]} & _OF_A_MEMBER)
    yield "whether per_batch_size is auto", "per_batch_size" in config.auto_keys
    yield "the channel order (image_transpose)", config.data.rgb
    yield "multi_scale_sizes, which follow the largest stride", config.train_sizes
    yield "the largest stride, which rect rounds to", config.rect and max(config.network.stride)


def check_agreement(members: Mapping[str, Config]) -> None:
    (first, config), *others = members.items()
    own = dict(_common(config))
    for name, other in others:
        theirs = dict(_common(other))
        if differing := [key for key in own | theirs if own.get(key) != theirs.get(key)]:
            values = f" ({own.get(differing[0])} and {theirs.get(differing[0])})"
            more = f"; also about {', '.join(differing[1:])}" * (len(differing) > 1)
            raise InputError(
                f"The members {first} and {name} share one run and its batches, but disagree about {differing[0]}"
                f"{values * (len(values) < 60)}{more}. Give one value as a flag, or above `models` in a config."
            )


def _entries(source: str, models: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(models, list) or not models or not all(isinstance(entry, dict) for entry in models):
        raise InputError(f"{source}: models must be a list of mappings, each with a name.")
    entries = {str(entry.get("name") or ""): {k: v for k, v in entry.items() if k != "name"} for entry in models}
    for name in entries:
        if not re.fullmatch(r"\w[\w+-]{0,99}", name) or name in _FOLDERS:
            raise InputError(
                f"{source}: each of models needs a name of letters, digits, - and _, other than "
                f"{', '.join(_FOLDERS)}. It is the member's folder; one has '{name}'."
            )
    if len({name.casefold() for name in entries}) < len(models):
        raise InputError(f"{source}: two of models have one name. Rename one.")
    return entries


def _only(layer: Overlay, wanted: Callable[[str], bool]) -> Overlay:
    """`wanted` is asked about top-level keys and those of `data`."""
    kept = {key: value for key, value in expand(layer[1]).items() if key == "data" or wanted(key)}
    if isinstance(kept.get("data"), dict):
        kept["data"] = {key: value for key, value in kept["data"].items() if wanted(f"data.{key}")}
    return layer[0], kept


def _is_shipped(layer: Overlay) -> bool:
    return Path(layer[0]).is_relative_to(SHIPPED)


def _under(bases: list[Overlay], inherited: list[Overlay]) -> list[Overlay]:
    """An entry's bases with the file's. Of two recipes, the file's gives the stream and the entry's the model."""
    if not any("network" in values for _, values in bases):
        return [*inherited, *bases]
    recipe = list(filter(_is_shipped, bases))
    users = [layer for layer in bases if not _is_shipped(layer)]
    if any("network" in values for _, values in inherited):
        recipe = [_only(layer, _OF_A_MEMBER.__contains__) for layer in recipe]
    kept = [
        _only(layer, lambda key: key not in _OF_A_MEMBER)
        if _is_shipped(layer)
        else _only(layer, lambda key: key not in _OF_A_MODEL)
        for layer in inherited
    ]
    return [*recipe, *kept, *users]


def _hooks_in(layers: Sequence[Overlay]) -> Any:
    return next((values["hooks"] for _, values in reversed(layers) if "hooks" in values), [])


def _member(name: str, entry: dict[str, Any], path: Path, above: list[Overlay], flags: dict[str, Any]) -> Config:
    *bases, (_, own) = entrys = with_bases(entry, path)
    if all(isinstance(_hooks_in(layers), list) for layers in (above, entrys)):
        own = own | {"hooks": [*_hooks_in(above), *_hooks_in(entrys)]}
    layers = [*_under(bases, above[:-1]), above[-1], (f"{path}, the member {name}", own), (_FLAGS, flags)]
    recipe = next((Path(source).stem for source, values in (*bases[::-1], *above[::-1]) if "network" in values), name)
    return named_config(layers, recipe)


def _by_file(paths: Sequence[str | Path], flags: Mapping[str, Any]) -> dict[str, Config]:
    members: dict[str, Config] = {}
    for path in paths:
        config = load_config(path, flags)
        name = re.sub(r"[^\w+-]|^\W", "_", config.recipe_name)
        members[f"{name}-{len(members) + 1}" if name in (*members, *_FOLDERS) else name] = config
    return members


def load_job(paths: Sequence[str | Path], overrides: Mapping[str, Any] | None = None) -> Job:
    """From several configs, or one with a `models` list, or an ordinary one."""
    flags = dict(overrides or {})
    path = find_config(paths[0])
    layers = read_layers(path) if len(paths) == 1 else []

    def take(key: str) -> tuple[str, Any]:
        written = [(source, values.pop(key)) for source, values in (*layers, (_FLAGS, flags)) if key in values]
        return written[-1] if written else ("", None)

    (source, models) = take(_MODELS)
    (mode_source, mode) = take(_MODE)
    if mode not in (None, *MODES):
        raise InputError(f"{mode_source}: {_MODE} is '{mode}', but it should be {' or '.join(MODES)}.")
    if len(paths) == 1 and not source:
        if mode:
            raise InputError(
                f"{mode_source}: {_MODE} needs several models: a `models` list, or several --config files."
            )
        return Job({"": named_config([*layers, (_FLAGS, flags)], path.stem)})
    if len(paths) > 1 and source:
        raise InputError("models and several --config files both list the members. Keep one.")
    named_in, name = take("recipe_name")
    if "/" in str(name) or name in (".", ".."):
        raise InputError(f"{named_in}: recipe_name must be a plain name, not a path.")
    if source:
        home = Path(source) if source != _FLAGS else Path("models").absolute()
        members = {name: _member(name, own, home, layers, flags) for name, own in _entries(source, models).items()}
    else:
        members = _by_file(paths, flags)
    check_agreement(members)
    if any(config.profiler or any("Profiler" in each.name for each in config.callback) for config in members.values()):
        raise InputError("The profiler takes one model at a time. Profile each member's config alone.")
    return Job(members, mode or MODES[0], str(name or (path.stem if source else "+".join(members))))
