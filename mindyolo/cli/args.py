"""Parses a command line with argparse, from the flags that the schema gives.

Values stay text, for the schema to convert and check: a run may be named 007.
"""

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import Any

from mindyolo.cli.flags import ALIASES, Flag, config_flags
from mindyolo.config.errors import nearest_key
from mindyolo.errors import InputError
from mindyolo.io.text import parse_yaml

_FLAG = re.compile(r"--?(?P<name>[A-Za-z][\w.-]*)(=(?P<value>.*))?", re.DOTALL)
_BOOLEANS = ("true", "false", "yes", "no", "on", "off")
# argparse would take a value such as -1e-3 for a flag, so values get a prefix that no command line can hold.
_VALUE_PREFIX = "\0"


def _find_flag(written: str, flags: Mapping[str, Flag]) -> Flag:
    """The flag for a name that may be an alias, have - for _, or be abbreviated.

    Upstream accepts any unique prefix of its flags. To keep those working, its flags win over the ones that we add,
    which argparse's own abbreviations cannot do.
    """
    name = written.replace("-", "_")
    name = ALIASES.get(name, name)
    if name in flags:
        return flags[name]
    parent = name.rpartition(".")[0]
    if "." in parent and parent in flags:  # a key inside a setting, such as data.val_set.night
        return Flag(name, annotation=Any)
    if any(flag.name == name for flag in config_flags()):
        raise InputError(f"--{name} is not a flag of this command. Leave it out.")
    matches = [flag for flag in flags.values() if flag.name.startswith(name)]
    if "." not in name:
        matches = [flag for flag in matches if "." not in flag.name]
    matches = [flag for flag in matches if flag.upstream] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        names = " or ".join(f"--{flag.name}" for flag in matches)
        raise InputError(f"--{written} could be {names}. Write the full name.")
    meant = nearest_key(name, flags)
    hint = f" Did you mean '--{meant}'?" if meant in flags else ""
    raise InputError(f"Unknown flag --{written}.{hint} --help_all lists every flag.")


def _starts_yaml(text: str) -> bool:
    return text.lstrip().startswith(("[", "{"))


def _value(flag: Flag, words: Sequence[str]) -> Any:
    types = flag.types
    if not words:
        if bool in types:
            return True
        raise InputError(f"--{flag.name} needs a value.")
    text = " ".join(words)
    if types != {str} and _starts_yaml(text):
        return parse_yaml(text, f"--{flag.name}")
    if len(words) > 1:
        if list not in types:
            raise InputError(f"--{flag.name} takes one value, but got {len(words)}: {text}. Quote a value with spaces.")
        return list(words)
    if type(None) in types and text.lower() in ("none", "null"):
        return None
    if list in types and str not in types:
        return text.split(",")
    return text


def _without_prefix(word: str) -> str:
    return word.removeprefix(_VALUE_PREFIX)


def parse_flags(arguments: Sequence[str], flags: Sequence[Flag]) -> dict[str, Any]:
    """Values by key. Takes `--key value`, `--key=value`, `--key a b c`, and a bare `--key` for True."""
    known = {flag.name: flag for flag in flags}
    given: dict[str, Flag] = {}
    words = []
    for word in arguments:
        match = _FLAG.fullmatch(word)
        if match is None:
            words.append(_VALUE_PREFIX + word)
            continue
        flag = _find_flag(match["name"], known)
        given[flag.name] = flag
        words.append(f"--{flag.name}")
        if match["value"] is not None:
            words.append(_VALUE_PREFIX + match["value"])

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in given:
        parser.add_argument(f"--{name}", dest=name, action="append", nargs="*", type=_without_prefix)
    parsed, stray = parser.parse_known_args(words)
    if stray:
        word = _without_prefix(stray[0])
        raise InputError(f"'{word}' belongs to no flag. Write flags as --config yolov5s.yaml; see --help.")

    settings = {}
    for name, flag in given.items():
        occurrences = getattr(parsed, name)
        if flag.repeatable and all(occurrences):
            occurrences = [[word for occurrence in occurrences for word in occurrence]]
        for occurrence in occurrences:  # each is checked, and the last is kept
            settings[name] = _value(flag, occurrence)
    return settings


def _takes_word(flag: Flag, values: Sequence[str], word: str) -> bool:
    """Whether `word` is a value of `flag`, which already has `values`, and not an operand."""
    if values:  # only an unfinished YAML list or mapping has more than one word
        return _starts_yaml(values[0]) and not values[-1].rstrip().endswith(("]", "}"))
    if bool in flag.types:
        return word.isdigit() or word.lower() in _BOOLEANS
    return True


def split_operands(arguments: Sequence[str], flags: Sequence[Flag]) -> tuple[list[str], list[str]]:
    """Separate the flags and their values from the operands, such as the images of `predict`.

    Operands may come anywhere, so a flag takes one word, and a list is written `--key a,b,c`. All after `--` are
    operands. argparse cannot do this, because it would read `--tile photo.jpg` as a flag and its value.
    """
    known = {flag.name: flag for flag in flags}
    flag_words: list[str] = []
    operands: list[str] = []
    flag = None
    values: list[str] = []
    for place, word in enumerate(arguments):
        if word == "--":
            operands += arguments[place + 1 :]
            break
        if match := _FLAG.fullmatch(word):
            flag = _find_flag(match["name"], known)
            values = [] if match["value"] is None else [match["value"]]
            flag_words.append(word)
        elif flag is not None and _takes_word(flag, values, word):
            values.append(word)
            flag_words.append(word)
        else:
            flag = None
            operands.append(word)
    return flag_words, operands
