"""Errors that are shown to the user as one message, with no traceback."""

import difflib
from collections.abc import Iterable


class MindYoloError(Exception):
    """A failure whose message names the cause and the mend."""

    exit_code = 1


class InputError(MindYoloError):
    """A flag, config, dataset or weight file is wrong."""

    exit_code = 2


class RunError(MindYoloError):
    """A run that was set up correctly could not go on."""


class Reported(MindYoloError):
    """The job has ended early and has already said why, once for all its ranks."""

    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the choice nearest to `word`, or "" when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.6)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def check_format(path: object, kind: str, found: int, newest: int) -> None:
    """Refuse a file of a later release."""
    if found > newest:
        raise InputError(f"{path} has {kind} format {found}; this release reads {newest}. Upgrade MindYOLO.")
