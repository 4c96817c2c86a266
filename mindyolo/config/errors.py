"""Turns the schema's validation errors into messages that name the file, the key and the mend."""

import typing
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from mindyolo.config.schema import Config
from mindyolo.errors import InputError, suggest

Overlay = tuple[str, dict[str, Any]]  # where settings were written, and those settings
_MOST_SHOWN = 8


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The sections that a field's type mentions."""
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from models_in(argument)


def _keys_beside(location: Sequence[str | int]) -> list[str]:
    """The valid keys of the section that holds `location`."""
    models: list[type[BaseModel]] = [Config]
    for part in location[:-1]:
        fields = [model.model_fields[part] for model in models if isinstance(part, str) and part in model.model_fields]
        if "[" in str(part):
            continue
        if fields:
            models = [inner for field in fields for inner in models_in(field.annotation)]
        elif isinstance(part, str):  # the tag that chose one member of a union
            models = [
                model
                for model in models
                if any(part in typing.get_args(field.annotation) for field in model.model_fields.values())
            ]
    return [key for model in models for key in model.model_fields]


def nearest_key(key: str, beside: Sequence[str]) -> str:
    """Suggest a key of the same section or, for a key written in the wrong section, its right place."""
    leaves = {name: name for name in Config.model_fields}
    for section in ("data", "network", "loss", "optimizer"):
        for model in models_in(Config.model_fields[section].annotation):
            for name, field in model.model_fields.items():
                if not field.exclude:
                    leaves.setdefault(name, f"{section}.{name}")
    familiar = {"lr": "lr_init", "lr0": "lr_init", "workers": "num_parallel_workers", "imgsz": "img_size"}
    leaf = familiar.get(key, key)
    if leaf in leaves and key not in beside:
        return f" Did you mean '{leaves[leaf]}'{'' if '.' in leaves[leaf] else ', at the top level'}?"
    if hint := suggest(key, beside):
        return hint
    hint = suggest(key, leaves)
    return next((hint.replace(name, full) for name, full in leaves.items() if f"'{name}'" in hint), "")


def source_of(location: Sequence[str | int], layers: Sequence[Overlay]) -> str:
    """The last layer that wrote as much of `location` as any did."""

    def depth(values: Any) -> int:
        for count, part in enumerate(location):
            if not isinstance(values, dict) or part not in values:
                return count
            values = values[part]
        return len(location)

    return max(reversed(layers), key=lambda layer: depth(layer[1]))[0]


def _describe(problem: Any, layers: Sequence[Overlay]) -> str:
    location = problem["loc"]
    kind = problem["type"]
    context = problem.get("ctx", {})
    # Unions add their members' type names to a location; the user wrote none of those.
    written = [part for part in location if isinstance(part, int) or not ("[" in part or part in ("str", "int"))]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in written).lstrip(".")
    if kind == "extra_forbidden":
        cause = f"unknown key '{key}'.{nearest_key(str(location[-1]), _keys_beside(location))}"
    elif kind == "missing":
        hint = " Inherit from a recipe, as in `__BASE__: [yolov5s.yaml]`." if location[0] == "network" else ""
        cause = f"the key '{key}' is missing.{hint}"
    elif kind == "union_tag_invalid":
        choices = context["expected_tags"].replace("'", "").split(", ")
        cause = f"{key}: '{context['tag']}' is not one of {', '.join(choices)}.{suggest(context['tag'], choices)}"
    elif kind == "union_tag_not_found":
        cause = f"{key} needs the key {context['discriminator']}."
    elif kind == "value_error":
        cause = f"{key}{': ' if key else ''}{str(context['error']).rstrip('.')}."
    else:
        cause = f"{key} is {problem['input']!r:.80}, but {problem['msg'].replace('Input should', 'it should', 1)}."
    return f"{source_of(location, layers)}: {cause}" if location else cause


def explain(error: ValidationError, layers: Sequence[Overlay]) -> InputError:
    lines = list(dict.fromkeys(_describe(problem, layers) for problem in error.errors()))
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = [f"... and {len(lines) - _MOST_SHOWN} more."]
    return InputError("\n".join(lines))
