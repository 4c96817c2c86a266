"""What can be wrong with a dataset. An error stops a run; a warning or a note is counted and reported."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mindyolo.io.text import encoding_advice

MAX_LISTED = 10_000  # of one kind in one split; the rest are only counted


class Kind(NamedTuple):
    severity: str
    description: str
    """What is counted, in the plural."""


KINDS = {
    "bad_layout": Kind("error", "splits that cannot be found"),
    "bad_label": Kind("error", "labels that cannot be read"),
    "bad_class": Kind("error", "classes that are not in the class list"),
    "bad_split": Kind("error", "splits that cannot be used"),
    "absent_split": Kind("warning", "splits that are named but cannot be found"),
    "missing_image": Kind("warning", "missing images, left out"),
    "unreadable_image": Kind("warning", "unreadable images, left out"),
    "wrong_size": Kind("warning", "images of another shape than their annotation says, left out"),
    "resized_image": Kind("warning", "images of another size than their annotation says"),
    "turned_image": Kind("warning", "images whose annotation ignores their EXIF rotation"),
    "repeated_image": Kind("warning", "images listed more than once, used once"),
    "shared_label": Kind("warning", "label files that fit two images"),
    "orphan_label": Kind("warning", "labels with no image, left out"),
    "few_labels": Kind("warning", "splits that are mostly unlabelled"),
    "empty_box": Kind("warning", "empty boxes, dropped"),
    "duplicate_box": Kind("warning", "duplicate boxes, dropped"),
    "clipped_box": Kind("warning", "boxes that cross the edge, clipped"),
    "guessed_names": Kind("warning", "class names in a guessed encoding"),
    "odd_class": Kind("warning", "doubtful class names"),
    "overlap": Kind("warning", "images that are also in another split"),
    "unused_file": Kind("warning", "files or folders that are not used"),
    "no_label": Kind("note", "images with no label file, taken as background"),
    "two_labels": Kind("note", "images with both a YOLO and a VOC label"),
    "extra_columns": Kind("note", "label files with columns that are ignored"),
    "encoding": Kind("note", "files that are not UTF-8"),
    "unnamed": Kind("note", "class lists with no names"),
    "unchecked": Kind("note", "checks that were skipped"),
    "truth": Kind("note", "choices of ground truth"),
    "held_out": Kind("note", "validation splits held out of the training images"),
}
"""The most serious come first. The keys appear in `mindyolo check --json`."""


@dataclass(frozen=True)
class Problem:
    """One finding. `line` counts from 1, and is 0 where it does not apply."""

    kind: str
    message: str
    file: str = ""
    line: int = 0
    split: str = ""

    @property
    def severity(self) -> str:
        """One of "error", "warning" and "note"."""
        return KINDS[self.kind].severity

    def __str__(self) -> str:
        if not self.file and self.split and not self.message.startswith("/"):
            return f"In {self.split}, {self.message}"
        if self.message.startswith(self.file):
            return self.message
        return f"{self.file}, line {self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class LabelError(Exception):
    """An error in a label file, raised by a parser that does not know the file's name."""

    def __init__(self, message: str, line: int = 0, kind: str = "bad_label") -> None:
        super().__init__(message)
        self.line = line
        self.kind = kind


@dataclass
class Findings:
    """Problems, with exact counts by (split, kind) even where too many were found to list."""

    problems: list[Problem] = field(default_factory=list)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, kind: str, message: str, file: str = "", line: int = 0, split: str = "") -> None:
        self.counts[split, kind] += 1
        if self.counts[split, kind] <= MAX_LISTED:
            self.problems.append(Problem(kind, message, file, line, split))

    def merge(self, other: "Findings", split: str) -> None:
        """Add the findings of one split."""
        self.problems += [replace(problem, split=split) for problem in other.problems]
        self.counts.update({(split, kind): count for (_, kind), count in other.counts.items()})

    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    def grouped(self) -> list[tuple[int, list[Problem]]]:
        """For each split and kind, the most serious first: the full count, and the problems that are listed."""
        groups: dict[tuple[str, str], list[Problem]] = {}
        for problem in self.problems:
            groups.setdefault((problem.split, problem.kind), []).append(problem)
        kinds = list(KINDS)
        keys = sorted(groups, key=lambda key: kinds.index(key[1]))
        return [(self.counts[key], groups[key]) for key in keys]


class GuessedNames:
    """Collects the class names that were read in a guessed encoding, so that the user can check them."""

    def __init__(self) -> None:
        self._files: dict[str, dict[str, None]] = {}  # by encoding; the inner dicts are ordered sets
        self._names: dict[str, dict[str, None]] = {}

    def add(self, file: str, guessed_encoding: str, names: Iterable[str]) -> None:
        """Record a file's class names. Does nothing if its encoding was not guessed."""
        if guessed_encoding:
            self._files.setdefault(guessed_encoding, {})[file] = None
            self._names.setdefault(guessed_encoding, {}).update(dict.fromkeys(filter(None, names)))

    def report(self, findings: Findings) -> None:
        """Add one finding for each encoding, since a VOC dataset has its names in thousands of files."""
        for encoding, files in self._files.items():
            names = self._names[encoding]
            message = encoding_advice(encoding, names)
            if len(files) > 1:
                message += f" This applies to {len(files):,} files, of which this is the first."
            # Names in ASCII are the same in every code page, so they need only a note.
            kind = "encoding" if all(name.isascii() for name in names) else "guessed_names"
            findings.add(kind, message, next(iter(files)))
