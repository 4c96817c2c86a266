"""Turns the schema's validation errors into messages that name the file, the key and the fix."""

import typing
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from mindyolo.config.roles import all_keys
from mindyolo.errors import InputError, nearest, suggest

Overlay = tuple[str, dict[str, Any]]
"""Where settings were written (a file, or the command line), and those settings. Later overlays override earlier."""
COMMAND_LINE = "The command line"

_Location = Sequence[str | int]
_MAX_ERRORS_SHOWN = 8
_NAMES_IN_OTHER_TOOLS = {"lr": "lr_init", "lr0": "lr_init", "workers": "num_parallel_workers", "imgsz": "img_size"}


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The sections that a field's type mentions."""
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def _has_tag(model: type[BaseModel], tag: str) -> bool:
    return any(tag in typing.get_args(field.annotation) for field in model.model_fields.values())


def _sibling_keys(schema: type[BaseModel], location: _Location) -> list[str]:
    """The valid keys of the section that holds `location`."""
    models = [schema]
    for part in location[:-1]:
        if isinstance(part, int) or "[" in part:
            continue
        fields = [model.model_fields[part] for model in models if part in model.model_fields]
        if fields:
            models = [inner for field in fields for inner in _models_in(field.annotation)]
        else:  # the tag that chose one member of a union
            models = [model for model in models if _has_tag(model, part)]
    return [key for model in models for key in model.model_fields]


def _full_keys() -> dict[str, str]:
    """The dotted key for each last part, such as `optimizer.lr_init` for `lr_init`. A top-level key wins."""
    full_keys: dict[str, str] = {}
    for key in all_keys().values():
        section, _, name = key.name.rpartition(".")
        if not (section and key.field.exclude):
            full_keys.setdefault(name, key.name)
    return full_keys


def nearest_key(key: str, siblings: Collection[str]) -> str | None:
    """The key that was probably meant: one of `siblings`, or a key of another section by its full name."""
    full_keys = _full_keys()
    name = _NAMES_IN_OTHER_TOOLS.get(key, key)
    if name in full_keys and key not in siblings:
        return full_keys[name]
    if sibling := nearest(key, siblings):
        return sibling
    similar = nearest(key, full_keys)
    return full_keys[similar] if similar else None


def _unknown_key_hint(schema: type[BaseModel], location: _Location) -> str:
    siblings = _sibling_keys(schema, location)
    meant = nearest_key(str(location[-1]), siblings)
    if meant is None:
        return ""
    if meant in siblings or "." in meant:
        return f" Did you mean '{meant}'?"
    return f" Did you mean '{meant}', at the top level?"


def source_of(location: _Location, overlays: Sequence[Overlay]) -> str:
    """The source of the last overlay that wrote as much of `location` as any did."""

    def written_depth(overlay: Overlay) -> int:
        values: Any = overlay[1]
        for depth, part in enumerate(location):
            if not isinstance(values, dict) or part not in values:
                return depth
            values = values[part]
        return len(location)

    source, _ = max(reversed(overlays), key=written_depth)
    return source


def _written_key(location: _Location) -> str:
    """Such as `data.test_transforms[0].letterbox.color`."""
    key = ""
    for part in location:
        if isinstance(part, int):
            key += f"[{part}]"
        elif "[" not in part and part not in ("str", "int"):  # a union adds type names, which the user did not write
            key += f".{part}"
    return key.lstrip(".")


def _cause(schema: type[BaseModel], problem: Any) -> str:
    location = problem["loc"]
    kind = problem["type"]
    context = problem.get("ctx", {})
    key = _written_key(location)
    if kind == "extra_forbidden":
        return f"unknown key '{key}'.{_unknown_key_hint(schema, location)}"
    if kind == "missing":
        hint = " Inherit from a recipe, as in `__BASE__: [yolov5s.yaml]`." if location[0] == "network" else ""
        return f"the key '{key}' is missing.{hint}"
    if kind == "union_tag_invalid":
        choices = context["expected_tags"].replace("'", "").split(", ")
        return f"{key}: '{context['tag']}' is not one of {', '.join(choices)}.{suggest(context['tag'], choices)}"
    if kind == "union_tag_not_found":
        return f"{key} needs the key {context['discriminator']}."
    if kind == "value_error":
        reason = str(context["error"]).rstrip(".")
        return f"{key}: {reason}." if key else f"{reason}."
    expected = problem["msg"].replace("Input should", "it should", 1)
    return f"{key} is {problem['input']!r:.80}, but {expected}."


def explain(error: ValidationError, schema: type[BaseModel], overlays: Sequence[Overlay] = ()) -> InputError:
    """One line for each problem that `schema` found, after the file that caused it."""
    lines = []
    for problem in error.errors():
        line = _cause(schema, problem)
        if problem["loc"] and overlays:
            line = f"{source_of(problem['loc'], overlays)}: {line}"
        if line not in lines:
            lines.append(line)
    hidden = len(lines) - _MAX_ERRORS_SHOWN
    if hidden > 0:
        lines[_MAX_ERRORS_SHOWN:] = [f"... and {hidden} more."]
    return InputError("\n".join(lines))
