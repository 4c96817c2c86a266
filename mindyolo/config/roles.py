"""The role of each config key: whether it may change on resume, which commands take it, and so on.

A role is declared once, on the key's field:

    epochs: Annotated[PositiveInt, Role.MAY_CHANGE_ON_RESUME] = 300

A group's `default_roles` apply to every field that the group declares, unless the field says `Except(...)`.
A role on a section's field in `Config`, such as `network`, applies to the section and to all its keys.

A key with no role is treated in the safe way. It is part of the compiled graph, it may not change on resume,
all models of a run share it, and only `train` takes it.
"""

import enum
import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar, cast

from pydantic.fields import FieldInfo

from mindyolo.config.base import Roles, Section

SECTIONS = ("data", "optimizer", "loss", "network")
"""The nested sections of a config. Their keys are dotted, as in `optimizer.lr_init`."""


class Role(enum.Enum):
    MAY_CHANGE_ON_RESUME = enum.auto()
    """A resumed run may have another value. Some keys, such as `epochs`, have a check of their own."""
    RESTARTS_STOPPED_RUN = enum.auto()
    """A run that a hook has stopped continues when this key changes."""
    NOT_IN_GRAPH = enum.auto()
    """It does not affect the compiled graphs, so it is left out of the compile cache's key."""
    STORED_WITH_WEIGHTS = enum.auto()
    """Weight files store it, so that they can be used without a config."""
    FIXED_BY_EXPORT = enum.auto()
    """It has no effect on a file that is already exported."""
    PER_MODEL = enum.auto()
    """Models that train together may have different values."""
    DEFINES_MODEL = enum.auto()
    """An entry of `models` that names its own recipe does not inherit this key from the file's bases."""
    NEEDS_EVALUATION = enum.auto()
    """Setting it turns `run_eval` on."""
    UPSTREAM_FLAG = enum.auto()
    """Upstream MindYOLO has this flag, so it wins when an abbreviation matches several flags."""
    SHORT_HELP = enum.auto()
    """`--help` shows it. `--help_all` shows every flag."""


@dataclass(frozen=True)
class UsedBy:
    """The commands that take a key, besides `train`, which takes all. "load" is the Python function."""

    commands: tuple[str, ...]


INFERENCE = UsedBy(("eval", "predict", "export", "load"))
INFERENCE_BUT_EXPORT = UsedBy(("eval", "predict", "load"))
INFERENCE_OUTPUT = UsedBy(("eval", "predict", "export"))
EVAL = UsedBy(("eval",))
DOCTOR = UsedBy(("doctor",))


@dataclass(frozen=True)
class Auto:
    """The key accepts the value `auto`, which lets the run choose it."""

    cancelled_by: tuple[str, ...] = ()
    """Setting one of these keys cancels an inherited `auto`, because its value was meant for the recipe's."""


@dataclass(frozen=True)
class NeedsSwitch:
    """The key has no effect unless the key `switch` is True."""

    switch: str


@dataclass(frozen=True)
class Except:
    """The field does not have this default role of its group."""

    role: Role | UsedBy


@dataclass(frozen=True)
class Key:
    """One key of the schema."""

    name: str
    """Dotted inside a section."""
    group: type[Section]
    """The class that declares it."""
    field: FieldInfo
    roles: Roles


def keys_in(model: type[Section], prefix: str = "", section_roles: Roles = ()) -> dict[str, Key]:
    """The fields of one class, with their roles."""
    keys = {}
    for name, field in model.model_fields.items():
        group = next(base for base in model.__mro__ if name in inspect.get_annotations(base))
        defaults = vars(group).get("default_roles", ())  # a subclass does not inherit them
        kept = [role for role in defaults if Except(role) not in field.metadata]
        key = prefix + (field.alias or name)
        keys[key] = Key(key, group, field, (*section_roles, *kept, *field.metadata))
    return keys


@functools.cache
def all_keys() -> Mapping[str, Key]:
    """Every key of `Config`: the top-level ones in the order of cfg.yaml, then those inside each section."""
    from mindyolo.config.schema import Config  # not at the top, because the schema's fields need this module

    keys = keys_in(Config)
    for name in SECTIONS:
        section = keys[name]
        model = cast(type[Section], section.field.annotation)
        keys |= keys_in(model, f"{name}.", section.roles)
    return keys


def keys_with(role: Role) -> frozenset[str]:
    """The keys that have `role`. A role on a whole section gives the section's name and its dotted keys."""
    return frozenset(key.name for key in all_keys().values() if role in key.roles)


def keys_used_by(command: str) -> frozenset[str]:
    """The config keys that a command other than `train` takes."""
    found = set()
    for key in all_keys().values():
        if any(isinstance(role, UsedBy) and command in role.commands for role in key.roles):
            found.add(key.name)
    return frozenset(found)


_Marker = TypeVar("_Marker", Auto, NeedsSwitch)


def keys_marked(kind: type[_Marker]) -> dict[str, _Marker]:
    """Each key that has a role of this class, with that role."""
    return {key.name: role for key in all_keys().values() for role in key.roles if isinstance(role, kind)}
