"""Finds an image's label file: in a parallel folder (`images` and `labels`), or beside the image."""

import functools
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mindyolo.data.datasets.discovery.folder_names import (
    before_upload,
    fold,
    holds_images,
    holds_labels,
    split_named,
    stem,
)
from mindyolo.data.datasets.discovery.fs_snapshot import FileTree, file_stamp
from mindyolo.data.datasets.formats.class_names import is_names_file
from mindyolo.data.datasets.formats.table import FORMATS, Format, format_of, suffixes_of
from mindyolo.data.datasets.formats.unsupported import Unsupported

TEXT = ".txt"
XML = ".xml"
JSON = ".json"

_NOT_LABELS = ("readme", "license", "licence", "notes", "requirements")
_FILES_TO_ASK = 9  # for a folder's format, so that one damaged file does not decide it


def _label_subfolders(tree: FileTree, folder: str, kind: str = "") -> list[str]:
    names = [name for name in tree.structural_subfolders(folder) if holds_labels(name) and split_named(name) == kind]
    return [os.path.join(folder, name) for name in sorted(names, key=lambda name: fold(name) != "labels")]


def _is_for_another_camera(tree: FileTree, label_folder: str, image_folder_name: str) -> bool:
    """KITTI's `label_2` is for `image_2`, and not for `image_3` beside it."""
    parent, name = os.path.split(label_folder)
    camera = re.fullmatch(r"label(_\d+)", fold(name))
    if not camera or not re.fullmatch(r"image_\d+", fold(image_folder_name)):
        return False
    return fold(image_folder_name) != f"image{camera[1]}" and bool(tree.child(parent, f"image{camera[1]}"))


def label_folders(tree: FileTree, image_folder: str) -> list[tuple[str, bool]]:
    """The folders where labels may be, the likeliest first, each with whether it is for these images only."""
    parts = Path(image_folder).parts
    parallel: list[tuple[str, bool]] = []
    for depth in reversed(range(1, len(parts))):  # from the end, since a parent may be called `images` too
        if parallel or not holds_images(parts[depth]):
            continue
        parent = os.path.join(*parts[:depth])
        rest = parts[depth + 1 :]
        kind = split_named(parts[depth])
        for top in _label_subfolders(tree, parent, kind):
            if _is_for_another_camera(tree, top, parts[depth]):
                continue
            as_in_kitti = [re.sub(r"^image(?=_\d+$)", "label", part) for part in rest]
            if matching := tree.follow(top, rest) or tree.follow(top, as_in_kitti):
                parallel.append((matching, True))
            elif all(map(split_named, rest)):
                parallel.append((top, False))
        if kind and not parallel:
            parallel += [(top, False) for top in _label_subfolders(tree, parent)]
    inner = [(folder, True) for folder in _label_subfolders(tree, image_folder)]
    if not parallel and not inner:
        parent, name = os.path.split(image_folder)
        # Beside a proper image folder, a folder of masks or previews would match the same labels.
        if not any(map(holds_images, tree.structural_subfolders(parent))):
            for top in _label_subfolders(tree, parent, split_named(name)) + _label_subfolders(tree, parent):
                matching = tree.child(top, name)
                inner.append((matching or top, bool(matching)))
    return [*parallel, (image_folder, True), *dict.fromkeys(inner)]


def usual_format(tree: FileTree, files: Iterable[str]) -> Format | Unsupported | None:
    """The format that most of the first few files are in; None if none of them looks like labels."""
    votes: Counter[Format | Unsupported | None] = Counter()
    for file in files:
        if votes.total() == _FILES_TO_ASK:
            break
        tree.watch(file)
        if file_stamp(file)[0] > len("\ufeff\r\n".encode("utf-16")):  # not an empty file
            votes[format_of(file)] += 1
    del votes[None]
    return votes.most_common(1)[0][0] if votes else None


class _LabelTable:
    """The label files with one suffix in one folder. They are all read in one format."""

    def __init__(self, tree: FileTree, folder: str, suffix: str, exclusive: bool, image_stems: set[str]) -> None:
        self._tree = tree
        self._image_stems = image_stems
        self.folder = folder
        self.suffix = suffix
        self.exclusive = exclusive
        """Whether the folder is for these images only."""
        self.by_stem = {stem(name): name for name in tree.files(folder, suffix)}

    @functools.cached_property
    def recognised(self) -> Format | Unsupported | None:
        names = [self.by_stem[each] for each in sorted(self._image_stems & self.by_stem.keys())]
        names = names or [name for name in self.by_stem.values() if not _is_not_a_label(name)]
        return usual_format(self._tree, (f"{self.folder}/{name}" for name in names))

    def format_among(self, formats: tuple[str, ...]) -> Format | Unsupported | None:
        """The format to read these files in; None to leave them. Many programs keep other JSON beside images."""
        if self.suffix == XML:
            return FORMATS["voc"]
        found = self.recognised
        if isinstance(found, Format):
            return found if found.name in formats else None
        if self.suffix == JSON:
            return None
        if len(formats) == 1:
            return FORMATS[formats[0]]
        return found or FORMATS["yolo"]

    @functools.cached_property
    def loose(self) -> dict[str, str]:
        """The labels that fit no image exactly, by the names that they may have been meant for."""
        unmatched = {key: name for key, name in self.by_stem.items() if key not in self._image_stems}
        # In a folder that is shared by several splits, an unmatched label may be another split's.
        originals = {key: fold(before_upload(key)) for key in unmatched} if self.exclusive else {}
        counts = Counter(originals.values())
        restored = {original: unmatched[key] for key, original in originals.items() if counts[original] == 1}
        return restored | {fold(key): name for key, name in unmatched.items()}


class Match(NamedTuple):
    """A label file, and how to read it."""

    file: str
    suffix: str
    format: Format | Unsupported
    is_recognised: bool
    """The format is known from its folder's content, and not from the suffix alone."""


def _is_not_a_label(name: str) -> bool:
    """Whether a text file is a class list, an image list, a README or the like."""
    is_image_list = bool(split_named(stem(name))) and stem(name).isalpha()
    return is_names_file(name) or is_image_list or fold(stem(name)).startswith(_NOT_LABELS)


def _is_for_one_image(file: str) -> bool:
    """False for what `unread` reports: a whole split's labels, or a format that is not read."""
    found = format_of(file)
    if found is None:
        return not file.lower().endswith(JSON)
    return isinstance(found, Format) and not found.per_split


class LabelMatcher:
    """The label files, in one of `formats`, that the images of one folder can have."""

    def __init__(self, tree: FileTree, image_folder: str, formats: tuple[str, ...], label_folder: str = "") -> None:
        folders = [(label_folder, True)] if label_folder else label_folders(tree, image_folder)
        self._image_stems = {stem(name) for name in tree.images(image_folder)}
        self._tables: list[tuple[_LabelTable, Format | Unsupported]] = []
        for folder, exclusive in folders:
            for suffix in suffixes_of(formats):
                table = _LabelTable(tree, folder, suffix, exclusive, self._image_stems)
                if table.by_stem and (found := table.format_among(formats)):
                    self._tables.append((table, found))

    @property
    def searched(self) -> list[tuple[str, str]]:
        """The folder and suffix of each group of label files."""
        return [(table.folder, table.suffix) for table, _ in self._tables]

    def has_own_folder(self, image_folder: str) -> bool:
        """Whether there are label files in another folder that is for these images only."""
        return any(table.exclusive and table.folder != image_folder for table, _ in self._tables)

    def matches(self, image_name: str) -> list[Match]:
        """The image's label files, the likeliest folder first."""
        matches = []
        image_stem = stem(image_name)
        for table, found in self._tables:
            name = table.by_stem.get(image_stem) or table.by_stem.get(image_name) or table.loose.get(fold(image_stem))
            if name is not None:
                matches.append(Match(f"{table.folder}/{name}", table.suffix, found, table.recognised is not None))
        return matches

    def unmatched(self, used: set[str]) -> list[Match]:
        """Label files that are meant for this folder's images but are not among `used`."""
        matches = []
        for table, found in self._tables:
            if not table.exclusive:
                continue
            for label_stem, name in table.by_stem.items():
                path = f"{table.folder}/{name}"
                if path in used or label_stem in self._image_stems or _is_not_a_label(name):
                    continue
                if table.suffix == TEXT or _is_for_one_image(path):
                    matches.append(Match(path, table.suffix, found, table.recognised is not None))
        return matches


def has_a_match(tree: FileTree, image_folder: str, formats: tuple[str, ...], label_folder: str = "") -> bool:
    matcher = LabelMatcher(tree, image_folder, formats, label_folder)
    return any(matcher.matches(name) for name in tree.images(image_folder))


def is_labelled(tree: FileTree, image_folder: str, formats: tuple[str, ...]) -> bool:
    """Whether a folder's images have a parallel folder with labels in it, or any of them has a label elsewhere."""
    matcher = LabelMatcher(tree, image_folder, formats)
    return matcher.has_own_folder(image_folder) or any(matcher.matches(name) for name in tree.images(image_folder))


def stray_label_folders(tree: FileTree, image_folder: str, folders: list[str], formats: tuple[str, ...]) -> list[str]:
    """Those of `folders`, beside or in the image folder, that have no images but label files named for its images."""
    near = [folder for folder in folders if os.path.dirname(folder) in (image_folder, os.path.dirname(image_folder))]
    return [folder for folder in near if not tree.images(folder) and has_a_match(tree, image_folder, formats, folder)]
