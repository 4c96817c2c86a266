"""Lays out a command's `--help`."""

import shutil
import textwrap
import typing
from collections.abc import Sequence

from mindyolo.cli.flags import Flag
from mindyolo.config.upstream_compat import RetiredSettings

_INDENT = 34


def wants_help(arguments: Sequence[str]) -> bool:
    return "-h" in arguments or "--help" in arguments


def _placeholder(flag: Flag) -> str:
    kinds = flag.kinds
    if kinds == {bool, int}:
        return "[N]"
    for kind, word in ((bool, "BOOL"), (str, "TEXT"), (list, "LIST"), (float, "NUMBER"), (int, "N")):
        if kind in kinds:
            return word
    return "NAME" if typing.Literal in kinds else "YAML"


def _explanation(flag: Flag) -> str:
    literals = [flag.annotation, *typing.get_args(flag.annotation)]
    choices = [c for each in literals if typing.get_origin(each) is typing.Literal for c in typing.get_args(each)]
    listed = f" One of {', '.join(choices)}." if len(choices) > 1 else ""
    default = ",".join(flag.default) if isinstance(flag.default, list) else flag.default
    return flag.help + listed + (f" [{default}]" if default not in (None, "") else "")


def format_help(introduction: str, flags: Sequence[Flag]) -> str:
    width = min(max(shutil.get_terminal_size().columns, 80), 120)
    groups: dict[str, list[Flag]] = {}
    for flag in flags:
        if flag.help:
            groups.setdefault(flag.group, []).append(flag)
    retired = groups.pop(RetiredSettings.help_title, [])
    lines = [introduction.strip()]
    for title, members in groups.items():
        lines += ["", f"{title}:"]
        for flag in members:
            head = f"  --{flag.name} {_placeholder(flag)}"
            text = textwrap.wrap(_explanation(flag), width - _INDENT)
            lines.append(head.ljust(_INDENT) + text.pop(0) if len(head) < _INDENT - 1 else head)
            lines += [" " * _INDENT + line for line in text]
    names = " ".join(f"--{flag.name}" for flag in retired)
    lines += ["", f"{RetiredSettings.help_title}:", textwrap.indent(textwrap.fill(names, width - 2), "  ")]
    return "\n".join(lines)
