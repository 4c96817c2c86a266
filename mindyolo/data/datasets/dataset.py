"""Open a dataset: find its splits, index them, settle the classes, and say what is wrong."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mindyolo.config.dataset import DatasetConfig
from mindyolo.data.datasets import classes
from mindyolo.data.datasets.cache import Cache
from mindyolo.data.datasets.coco_ground_truth import choose_truth, companion_of
from mindyolo.data.datasets.discovery.find_splits import Finder
from mindyolo.data.datasets.discovery.folder_names import SPLITS
from mindyolo.data.datasets.discovery.from_config import plan, with_spare_names
from mindyolo.data.datasets.discovery.fs_snapshot import Tree
from mindyolo.data.datasets.holdout import held_out, is_large, report_overlaps
from mindyolo.data.datasets.index import Index
from mindyolo.data.datasets.problems import KINDS, Findings, Problem
from mindyolo.data.datasets.sources import kind_of, origin
from mindyolo.data.datasets.split import Split
from mindyolo.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    format: str
    """One of "coco", "yolo" and "voc", or several joined by "+"."""
    names: list[str]
    splits: dict[str, Split]
    """By key: "train", "val", "test", or "val/NAME" and "test/NAME" for named sets."""
    findings: Findings
    dropped_boxes: dict[str, int]
    """For each split as it lies on the disk, the boxes that were empty, duplicates, or in an unusable image."""
    origins: dict[str, list[str]]
    """For each split as it lies on the disk, the files or folders that it was read from."""

    @property
    def problems(self) -> list[Problem]:
        return self.findings.problems


class _Opener:
    """The steps of opening, which record errors and go on, so that a check can list them all."""

    def __init__(self, config: DatasetConfig, names: Sequence[str] | None, single_cls: bool) -> None:
        tree = self._tree = Tree()
        self._config = config
        self._single_cls = single_cls
        configured = classes.configured_names(config)
        self._wanted = [] if single_cls else list(names or configured)
        self._whose = "the classes of the weights" if names else "data.names"
        self._spare = [] if single_cls else configured or self._wanted
        self._cache = Cache(config.cache_dir, tree)
        self._layout = plan(Finder(tree, self._cache), config)
        self._indexes: dict[str, Index] = {}
        self._truth_notes = Findings()
        self.findings = self._layout.findings
        self.kinds = {kind_of(key) for key in (*self._layout.splits, *self._layout.broken)}

    def _index(self, key: str) -> Index:
        if key not in self._indexes:
            spare = self._spare or [str(number) for number in range(0 if self._single_cls else self._config.nc or 0)]
            sources = self._layout.splits[key]
            index = self._cache.index(with_spare_names(sources, spare))
            if companion := companion_of(sources, kind_of(key)):
                labels = index
                index = choose_truth(self._cache, index, companion, self._truth_notes, key)
                if labels.naming == "numbered" and index is not labels:
                    self._spare = index.names  # the only names that the other splits' numbers have
            self._indexes[key] = index
        return self._indexes[key]

    def read(self, kinds: set[str], needed: bool) -> dict[str, Index]:
        """Index the splits of these kinds. `needed` says that none of them may be absent."""
        layout = self._layout
        for key, reason in layout.broken.items():
            if kind_of(key) in kinds:
                grave = needed or kind_of(key) == "val" or not layout.splits
                self.findings.add("bad_layout" if grave else "absent_split", reason)
        # Without given names, the class order comes from all splits, so that it is the same whichever are opened.
        keys = [key for key in layout.splits if kind_of(key) in kinds or not (self._wanted or self._single_cls)]
        for key in sorted(keys, key=lambda key: kind_of(key) != "val"):
            self._index(key)
        indexes = {key: self._index(key) for key in keys if kind_of(key) in kinds}
        for key, index in indexes.items():
            findings = index.findings()
            if kind_of(key) != "test" and not findings.errors() and index.arrays["crowd"].all():
                findings.add("bad_split", _no_boxes(index))
            elif len(index.arrays["boxes"]) and 2 * (bare := findings.counts["", "no_label"]) > len(index):
                message = f"{bare:,} of the {len(index):,} images have no label file, and count as background."
                findings.add("few_labels", message)
            self.findings.merge(findings, key)
        for note in self._truth_notes.problems:
            if note.split in indexes:
                self.findings.add(note.kind, note.message, note.file, split=note.split)
        report_overlaps(self._unopened_train(indexes) | indexes, self.findings)
        return indexes

    def _unopened_train(self, indexes: dict[str, Index]) -> dict[str, Index]:
        """The training split, so that an evaluation can tell if it meets trained images, unless that costs minutes."""
        if "train" in indexes or "train" not in self._layout.splits:
            return {}
        if "train" not in self._indexes and is_large(self._tree, self._layout.splits["train"]):
            message = "The training split is large, so it was not searched for these images. `mindyolo check` does so."
            self.findings.add("unchecked", message)
            return {}
        return {"train": self._index("train")}

    def settle_names(self, indexes: dict[str, Index]) -> list[str]:
        if self._single_cls:
            return [classes.SINGLE_CLASS]
        if self._wanted:
            classes.check_against(indexes, self._wanted, self._whose, self.findings)
            used = (name for index in indexes.values() for name in index.box_counts())
            return list(dict.fromkeys([*self._wanted, *used]))  # longer than wanted only where an error is recorded
        names = classes.own_names([self._index(key) for key in self._layout.splits])
        if any(index.naming == "numbered" for index in indexes.values()):
            message = "The classes go by their numbers. To name them, add a classes.txt with a name on each line."
            self.findings.add("unnamed", message)
        classes.check_between(indexes, self._indexes.get("train"), self.findings)
        if self._config.nc not in (None, len(names)) and not self.findings.errors():
            message = f"data.nc is {self._config.nc}, but the dataset has {len(names)} classes. Correct or remove it."
            self.findings.add("bad_class", message)
        return names

    def divide(self, train: Index, mask: np.ndarray) -> dict[str, Index]:
        """The training split's two parts, once the images of `mask` are held out."""
        parts = {"train": np.flatnonzero(~mask), "val": np.flatnonzero(mask)}
        divided = {
            key: Index(self._cache.derived(train, key, functools.partial(train.subset, images)))
            for key, images in parts.items()
        }
        report_overlaps(divided, self.findings)
        return divided

    def finish(self, indexes: dict[str, Index], names: list[str]) -> Dataset:
        splits = {}
        for key, index in indexes.items():
            make = functools.partial(classes.renumber, index, names, self._single_cls)
            file = self._cache.derived(index, (index.names, names, self._single_cls), make)
            splits[key] = Split(str(index.file), str(file))
        read = {key: self._indexes[key] for key in self._layout.splits if key in self._indexes}
        shown = [index for key, index in read.items() if key in indexes] or read.values()
        formats = dict.fromkeys(name for index in shown for name in index.facts["formats"])
        dropped = {key: index.facts["dropped_boxes"] for key, index in read.items() if key in indexes}
        origins = {key: list(map(origin, self._layout.splits[key])) for key in dropped}
        return Dataset("+".join(formats) or "images", names, splits, self.findings, dropped, origins)


def _no_boxes(index: Index) -> str:
    if index.facts["formats"]:
        return f"the labels have no usable box for any of the {len(index):,} images, such as {index.path(0)}."
    return (
        f"none of the {len(index):,} images has a label. For {index.path(0)}, a .txt or .xml file of that name must "
        "lie beside it or in a twin `labels` or `Annotations` folder. If the labels are a COCO JSON file, name that."
    )


def _hold_out_note(mask: np.ndarray) -> str:
    if not mask.any():
        return "there is no validation split, and too few labelled images to hold any out. Give --data.val_set."
    return (
        f"there is no validation split, so {mask.sum():,} of the {len(mask):,} training images, chosen by name, are "
        "held out as one. They are unseen only by weights that were trained with this same hold-out. "
        "To score other images, or all of these, give --data.val_set."
    )


def _absent_split(kind: str, opener: _Opener) -> InputError:
    if kind not in SPLITS:
        return InputError(f"There is no kind of split called '{kind}'. Use train, val or test.")
    others = " and ".join(other for other in SPLITS if other in opener.kinds)
    reasons = "".join(f" {problem}" for problem in opener.findings.problems if problem.split == kind)
    only = f" (only {others})" if others else ""
    return InputError(f"The dataset has no {kind} split{only}. Name one with --data.{kind}_set.{reasons}")


def _raise_errors(findings: Findings) -> None:
    if errors := findings.errors():
        more = sum(count for (_, kind), count in findings.counts.items() if KINDS[kind][0] == "error") - 1
        rest = f" ({more:,} more {'error' if more == 1 else 'errors'}: `mindyolo check` lists them.)" if more else ""
        raise InputError(f"{errors[0]}{rest}")


def _log(dataset: Dataset) -> None:
    for count, (first, *_) in dataset.findings.grouped():
        level = logging.INFO if first.severity == "note" and first.kind != "held_out" else logging.WARNING
        if count == 1:
            logger.log(level, "%s", first)
        else:
            logger.log(level, "%s: %s %s. First: %s", first.split or "data", f"{count:,}", KINDS[first.kind][1], first)
    sizes = "; ".join(
        f"{key} {len(split):,} images, {len(split.boxes):,} boxes" for key, split in dataset.splits.items()
    )
    logger.info("Dataset (%s, classes: %d): %s.", dataset.format, len(dataset.names), sizes)


def open_dataset(
    config: DatasetConfig,
    *,
    splits: Sequence[str] | None = None,
    names: Sequence[str] | None = None,
    single_cls: bool = False,
) -> Dataset:
    """Open a dataset for a run, or raise InputError for what must stop one.

    `splits` are the kinds needed, out of "train", "val" and "test"; None opens all there are. Where there is no
    validation split, a tenth of train is held out as one even if only train is asked for, so that a later evaluation
    meets no trained image. `names` are the classes of some weights, onto which the dataset's are mapped by name.
    """
    opener = _Opener(config, names, single_cls)
    holding = "train" in opener.kinds and "val" not in opener.kinds
    present = opener.kinds | ({"val"} if holding else set())
    kinds = (present or {"train"}) if splits is None else set(splits)
    if kinds - present:
        raise _absent_split(min(kinds - present), opener)
    holding = holding and bool(kinds & {"train", "val"})
    indexes = opener.read(kinds | {"train"} if holding else kinds, needed=splits is not None)
    class_names = opener.settle_names(indexes)
    _raise_errors(opener.findings)
    if holding and "train" in indexes:
        mask = held_out(indexes["train"])
        if not mask.any() and "val" in (splits or ()):
            raise InputError(f"In this dataset, {_hold_out_note(mask)}")
        opener.findings.add("held_out", _hold_out_note(mask), split="train")
        if mask.any():
            indexes = opener.divide(indexes.pop("train"), mask) | indexes
    dataset = opener.finish({key: index for key, index in indexes.items() if kind_of(key) in kinds}, class_names)
    _log(dataset)
    return dataset


def inspect_dataset(config: DatasetConfig) -> Dataset:
    """Open every split as it lies, with nothing held out. Errors are among the problems, unless no dataset is found."""
    opener = _Opener(config, None, single_cls=False)
    indexes = opener.read(set(SPLITS), needed=False)
    if not indexes:
        raise InputError(" ".join(map(str, opener.findings.problems)))
    if "train" in indexes and "val" not in opener.kinds and not opener.findings.errors():
        opener.findings.add("held_out", _hold_out_note(held_out(indexes["train"])), split="train")
    return opener.finish(indexes, opener.settle_names(indexes))
