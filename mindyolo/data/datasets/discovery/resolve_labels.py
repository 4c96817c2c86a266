"""Finds an image's label file: in a parallel folder (`images` and `labels`), or beside the image."""

import os
from collections import Counter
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
from mindyolo.data.datasets.discovery.fs_snapshot import FileTree
from mindyolo.data.datasets.formats.class_names import is_names_file

TEXT = ".txt"
XML = ".xml"

_NOT_LABELS = ("readme", "license", "licence", "notes", "requirements")


def _label_subfolders(tree: FileTree, folder: str, kind: str = "") -> list[str]:
    names = [name for name in tree.structural_subfolders(folder) if holds_labels(name) and split_named(name) == kind]
    return [os.path.join(folder, name) for name in sorted(names, key=lambda name: fold(name) != "labels")]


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
            if matching := tree.follow(top, rest):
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


class _LabelTable(NamedTuple):
    """The label files of one format in one folder."""

    folder: str
    suffix: str
    exclusive: bool
    """Whether the folder is for these images only."""
    by_stem: dict[str, str]


def _is_not_a_label(name: str) -> bool:
    """Whether a text file is a class list, an image list, a README or the like."""
    is_image_list = bool(split_named(stem(name))) and stem(name).isalpha()
    return is_names_file(name) or is_image_list or fold(stem(name)).startswith(_NOT_LABELS)


class LabelMatcher:
    """The label files that the images of one folder can have."""

    def __init__(self, tree: FileTree, image_folder: str, label_folder: str = "") -> None:
        folders = [(label_folder, True)] if label_folder else label_folders(tree, image_folder)
        self._tables: list[_LabelTable] = []
        for folder, exclusive in folders:
            for suffix in (TEXT, XML):
                if names := tree.files(folder, suffix):
                    by_stem = {stem(name): name for name in names}
                    self._tables.append(_LabelTable(folder, suffix, exclusive, by_stem))
        self._image_stems = {stem(name) for name in tree.images(image_folder)}
        self._loose: dict[tuple[str, str], dict[str, str]] = {}

    def _loose_table(self, table: dict[str, str], exclusive: bool) -> dict[str, str]:
        """The labels that fit no image exactly, by the names that they may have been meant for."""
        unmatched = {key: name for key, name in table.items() if key not in self._image_stems}
        # In a folder that is shared by several splits, an unmatched label may be another split's.
        originals = {key: fold(before_upload(key)) for key in unmatched} if exclusive else {}
        counts = Counter(originals.values())
        restored = {original: unmatched[key] for key, original in originals.items() if counts[original] == 1}
        return restored | {fold(key): name for key, name in unmatched.items()}

    def labels(self, image_name: str) -> dict[str, str]:
        """The image's label files, by suffix."""
        found: dict[str, str] = {}
        image_stem = stem(image_name)
        for folder, suffix, exclusive, table in self._tables:
            name = table.get(image_stem) or table.get(image_name)
            if name is None:
                if (folder, suffix) not in self._loose:
                    self._loose[folder, suffix] = self._loose_table(table, exclusive)
                name = self._loose[folder, suffix].get(fold(image_stem))
            if name is not None and suffix not in found:
                found[suffix] = f"{folder}/{name}"
        return found

    def unmatched(self, used: set[str]) -> list[str]:
        """Label files that are meant for this folder's images but are not among `used`."""
        paths = []
        for table in self._tables:
            if not table.exclusive:
                continue
            for label_stem, name in table.by_stem.items():
                path = f"{table.folder}/{name}"
                if path not in used and label_stem not in self._image_stems and not _is_not_a_label(name):
                    paths.append(path)
        return paths


def _has_a_match(tree: FileTree, image_folder: str, label_folder: str = "") -> bool:
    matcher = LabelMatcher(tree, image_folder, label_folder)
    return any(matcher.labels(name) for name in tree.images(image_folder))


def is_labelled(tree: FileTree, image_folder: str) -> bool:
    """Whether a folder's images have a parallel folder with labels in it, or any of them has a label elsewhere."""
    parallel = [
        folder for folder, exclusive in label_folders(tree, image_folder) if exclusive and folder != image_folder
    ]
    if any(tree.files(folder, suffix) for folder in parallel for suffix in (TEXT, XML)):
        return True
    return _has_a_match(tree, image_folder)


def stray_label_folders(tree: FileTree, image_folder: str, folders: list[str]) -> list[str]:
    """Those of `folders`, beside or in the image folder, that have no images but label files named for its images."""
    near = [folder for folder in folders if os.path.dirname(folder) in (image_folder, os.path.dirname(image_folder))]
    return [folder for folder in near if not tree.images(folder) and _has_a_match(tree, image_folder, folder)]
