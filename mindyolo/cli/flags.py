"""Describes each command's flags. Most are config keys, so the schema gives their names, types and help."""

import types
import typing
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mindyolo.config.base import Section
from mindyolo.config.roles import Key, Role, all_keys, keys_in
from mindyolo.config.schema import Config
from mindyolo.config.upstream_compat import RetiredSettings

ALIASES = {"c": "config", "gpu_ids": "devices", "file_format": "format"}
INPUT = "Input"
OUTPUT = "Output"
IGNORED = RetiredSettings.help_title


@dataclass(frozen=True)
class Flag:
    name: str
    group: str = ""
    """Its heading in `--help_all`."""
    help: str = ""
    """Empty for a flag that no help lists."""
    annotation: Any = str
    default: Any = None
    from_config: bool = False
    """A config file can replace `default`."""
    common: bool = False
    """`--help` shows it."""
    upstream: bool = False
    """Upstream has it, so it wins when an abbreviation matches several flags."""
    repeatable: bool = False
    """If it is given twice, the values are joined. For other flags the last value is used."""

    @property
    def types(self) -> set[Any]:
        """The plain types that the value may have, such as `{int, NoneType}`."""
        return {typing.get_origin(member) or member for member in _union_members(self.annotation)}

    @property
    def choices(self) -> list[str]:
        """The allowed values of the flag or of its list's items, if they are a fixed set."""
        choices: list[str] = []
        for member in _union_members(self.annotation):
            if typing.get_origin(member) is list:
                (member,) = typing.get_args(member)
            if typing.get_origin(member) is typing.Literal:
                choices += typing.get_args(member)
        return choices


@dataclass(frozen=True)
class Command:
    """What the parser, the help and docs/flags.md need to know about a command."""

    name: str
    usage: str
    """What follows `mindyolo NAME`."""
    description: str
    examples: Sequence[str]
    flags: Sequence[Flag]
    recipe: str = ""
    """The recipe whose values the help shows without `--config`. Empty if the weight file gives the values."""
    has_operands: bool = False
    """It takes words that belong to no flag."""


def _union_members(annotation: Any) -> Iterator[Any]:
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        for member in typing.get_args(annotation):
            yield from _union_members(member)
    elif origin is typing.Annotated:
        yield from _union_members(typing.get_args(annotation)[0])
    else:
        yield annotation


def _flag_of(key: Key) -> Flag:
    field = key.field
    has_plain_default = not field.is_required() and field.default_factory is None
    return Flag(
        name=key.name,
        group=key.group.help_title,
        help=" ".join((field.description or "").split()),
        annotation=field.annotation,
        default=field.default if has_plain_default else None,
        from_config=issubclass(Config, key.group) or "." in key.name,
        common=Role.SHORT_HELP in key.roles,
        upstream=Role.UPSTREAM_FLAG in key.roles,
    )


def config_flags() -> list[Flag]:
    """A flag for every config key. `Config`'s own fields are whole sections or internal, and have none."""
    return [_flag_of(key) for key in all_keys().values() if key.group is not Config]


def option_flags(options: type[Section]) -> list[Flag]:
    """The flags of a command's own options. A list among them may be given in several parts."""
    flags = [_flag_of(key) for key in keys_in(options).values()]
    return [replace(flag, repeatable=list in flag.types) for flag in flags]


def config_flag(name: str, **changes: Any) -> Flag:
    """A config key's flag, as one command describes it. A `default` in `changes` overrides the config's value."""
    flag = _flag_of(all_keys()[name])
    return replace(flag, from_config="default" not in changes, **changes)


def config_file_flag(help: str, **changes: Any) -> Flag:
    """`--config`."""
    return Flag("config", INPUT, help, common=True, upstream=True, **changes)


def command_flags(keys: Collection[str], own: Sequence[Flag]) -> list[Flag]:
    """A command's `own` flags, then those of the other config `keys` that it takes. The first of a name is used."""
    flags: dict[str, Flag] = {}
    for flag in own:
        flags.setdefault(flag.name, flag)
    for flag in config_flags():
        if flag.name in keys:
            flags.setdefault(flag.name, flag)
    return list(flags.values())
