"""Turns the schema's validation errors into messages that name the file, the key and the fix."""

import os
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from mindyolo.config import upstream_run
from mindyolo.config.hints import key_hint, name_hint, value_hint
from mindyolo.config.roles import SECTIONS, all_keys
from mindyolo.errors import InputError, suggest

Overlay = tuple[str, dict[str, Any]]
"""Where settings were written (a file, or the command line), and those settings. Later overlays override earlier."""
COMMAND_LINE = "The command line"

_Location = Sequence[str | int]
_MAX_ERRORS_SHOWN = 8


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


def _unknown_key_hint(schema: type[BaseModel], location: _Location) -> str:
    name = ".".join(map(str, location))
    is_in_section = len(location) == 2 and location[0] in SECTIONS
    if len(location) == 1 or is_in_section:
        return key_hint(name, {*all_keys(), "__BASE__"} - set(SECTIONS) | {"data"})
    siblings = _sibling_keys(schema, location)
    return name_hint(str(location[-1]), siblings, {}) or f" The keys here are {', '.join(siblings)}."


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
    hint = value_hint(key.partition("[")[0], problem["input"])
    if kind == "value_error":
        reason = str(context["error"]).rstrip(".")
        return f"{key}: {reason}.{hint}" if key else f"{reason}."
    if kind == "model_type" and problem["input"] is None:
        return f"{key} is empty. Write its keys under it, indented, or remove it."
    if kind == "model_type" and key in SECTIONS:
        hint = _unknown_key_hint(schema, location)
        return f"{key} is a section of several keys, and cannot be {problem['input']!r:.80}.{hint}"
    expected = problem["msg"].replace("Input should", "it should", 1)
    return f"{key} is {problem['input']!r:.80}, but {expected}.{hint}"


def _blamed(location: _Location, overlays: Sequence[Overlay]) -> str:
    """A section that nothing wrote is missing from the config file, not from the flags."""
    files = [source for source, _ in overlays if os.path.isfile(source)]
    is_written = any(location[0] in values for _, values in overlays)
    return files[-1] if files and not is_written else source_of(location, overlays)


def explain(error: ValidationError, schema: type[BaseModel], overlays: Sequence[Overlay] = ()) -> InputError:
    """One line for each problem that `schema` found, after the file that caused it."""
    lines = []
    sources = set()
    for problem in error.errors():
        line = _cause(schema, problem)
        if problem["loc"] and overlays:
            source = _blamed(problem["loc"], overlays)
            sources.add(source)
            line = f"{source}: {line}"
        if line not in lines:
            lines.append(line)
    hidden = len(lines) - _MAX_ERRORS_SHOWN
    if hidden > 0:
        lines[_MAX_ERRORS_SHOWN:] = [f"... and {hidden} more."]
    if any(upstream_run.is_upstream_run_config(Path(source)) for source in sources):
        lines.append(f"A run of upstream MindYOLO saved that file. {upstream_run.ADVICE}")
    return InputError("\n".join(lines))
