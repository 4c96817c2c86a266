"""What can be wrong with a dataset. An error stops a run; a warning or a note is counted and reported."""

from collections import Counter
from dataclasses import dataclass, field, replace

MAX_LISTED = 10_000  # of one kind in one split; the rest are only counted

KINDS = {
    "bad_layout": ("error", "splits that cannot be found"),
    "bad_label": ("error", "labels that cannot be read"),
    "bad_class": ("error", "classes that are not in the class list"),
    "bad_split": ("error", "splits that cannot be used"),
    "absent_split": ("warning", "splits that are named but cannot be found"),
    "missing_image": ("warning", "missing images, left out"),
    "unreadable_image": ("warning", "unreadable images, left out"),
    "wrong_size": ("warning", "images of another shape than their annotation says, left out"),
    "resized_image": ("warning", "images of another size than their annotation says"),
    "turned_image": ("warning", "images whose annotation ignores their EXIF rotation"),
    "repeated_image": ("warning", "images listed more than once, used once"),
    "shared_label": ("warning", "label files that fit two images"),
    "orphan_label": ("warning", "labels with no image, left out"),
    "few_labels": ("warning", "splits that are mostly unlabelled"),
    "empty_box": ("warning", "empty boxes, dropped"),
    "duplicate_box": ("warning", "duplicate boxes, dropped"),
    "clipped_box": ("warning", "boxes that cross the edge, clipped"),
    "odd_class": ("warning", "doubtful class names"),
    "overlap": ("warning", "images that are also in another split"),
    "unused_file": ("warning", "files or folders that are not used"),
    "no_label": ("note", "images with no label file, taken as background"),
    "two_labels": ("note", "images with both a YOLO and a VOC label"),
    "extra_columns": ("note", "label files with columns that are ignored"),
    "encoding": ("note", "files that are not UTF-8"),
    "unnamed": ("note", "class lists with no names"),
    "unchecked": ("note", "checks that were left out"),
    "truth": ("note", "choices of evaluation truth"),
    "held_out": ("note", "validation splits held out of the training images"),
}
"""kind: (severity, what a count of it counts)."""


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
        return KINDS[self.kind][0]

    def __str__(self) -> str:
        if not self.file and self.split and not self.message.startswith("/"):
            return f"In {self.split}, {self.message}"
        if self.message.startswith(self.file):
            return self.message
        return f"{self.file}, line {self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class LabelError(Exception):
    """A fault in a label file, raised by a parser that does not know the file's name."""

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
        """Take in the findings of one split."""
        self.problems += [replace(problem, split=split) for problem in other.problems]
        self.counts.update({(split, kind): count for (_, kind), count in other.counts.items()})

    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    def grouped(self) -> list[tuple[int, list[Problem]]]:
        """For each split and kind, the gravest first: the full count, and the problems that are listed."""
        groups: dict[tuple[str, str], list[Problem]] = {}
        for problem in self.problems:
            groups.setdefault((problem.split, problem.kind), []).append(problem)
        return [(self.counts[key], groups[key]) for key in sorted(groups, key=lambda key: list(KINDS).index(key[1]))]
