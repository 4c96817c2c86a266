"""Errors that are shown to the user as one message, with no traceback."""

import difflib
from collections.abc import Iterable, Sequence


class MindYoloError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_code = 1


class InputError(MindYoloError):
    """A flag, config, dataset or weight file is wrong."""

    exit_code = 2


class RunError(MindYoloError):
    """A run that was set up correctly could not continue."""


class Reported(MindYoloError):
    """The job has ended early and has already said why, once for all its ranks."""

    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def nearest(word: str, choices: Iterable[str], similarity: float = 0.6) -> str | None:
    """The other choice that is spelt most like `word`, or None if none is close."""
    by_folded_case = {choice.casefold(): choice for choice in choices if choice != word}
    matches = difflib.get_close_matches(word.casefold(), by_folded_case, n=1, cutoff=similarity)
    return by_folded_case[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the choice nearest to `word`, or "" if none is close."""
    choice = nearest(word, choices)
    return "" if choice is None else f" Did you mean '{choice}'?"


def listing(words: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def check_format(path: object, kind: str, found: int, newest: int) -> None:
    """Refuse a file that a later release wrote in a newer format."""
    if found > newest:
        raise InputError(f"{path} has {kind} format {found}; this release reads {newest}. Upgrade MindYOLO.")
