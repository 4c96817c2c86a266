"""Which label file belongs to an image: in a twin folder (`images` and `labels`), or beside it."""

import os
from collections import Counter
from pathlib import Path

from mindyolo.data.datasets.discovery.folder_names import (
    before_upload,
    fold,
    holds_images,
    holds_labels,
    split_named,
    stem,
)
from mindyolo.data.datasets.discovery.fs_snapshot import Tree
from mindyolo.data.datasets.formats.class_names import is_names_file

TEXT = ".txt"
XML = ".xml"

_NOT_LABELS = ("readme", "license", "licence", "notes", "requirements")


def _label_subfolders(tree: Tree, folder: str, kind: str = "") -> list[str]:
    names = [name for name in tree.structural_subfolders(folder) if holds_labels(name) and split_named(name) == kind]
    return [os.path.join(folder, name) for name in sorted(names, key=lambda name: fold(name) != "labels")]


def label_folders(tree: Tree, image_folder: str) -> list[tuple[str, bool]]:
    """The folders where labels may lie, the likeliest first, each with whether it serves these images alone."""
    parts = Path(image_folder).parts
    twins: list[tuple[str, bool]] = []
    for at in reversed(range(1, len(parts))):  # from the end, since a parent may be called `images` too
        if twins or not holds_images(parts[at]):
            continue
        parent = os.path.join(*parts[:at])
        rest = parts[at + 1 :]
        kind = split_named(parts[at])
        for top in _label_subfolders(tree, parent, kind):
            if mirror := tree.descend(top, rest):
                twins.append((mirror, True))
            elif all(map(split_named, rest)):
                twins.append((top, False))
        if kind and not twins:
            twins += [(top, False) for top in _label_subfolders(tree, parent)]
    inner = [(folder, True) for folder in _label_subfolders(tree, image_folder)]
    if not twins and not inner:
        parent, name = os.path.split(image_folder)
        # Beside a proper image folder, a folder of masks or previews would match the same labels.
        if not any(map(holds_images, tree.structural_subfolders(parent))):
            for top in _label_subfolders(tree, parent, split_named(name)) + _label_subfolders(tree, parent):
                mirror = tree.child(top, name)
                inner.append((mirror or top, bool(mirror)))
    return [*twins, (image_folder, True), *dict.fromkeys(inner)]


class Pairing:
    """The label files that the images of one folder can have."""

    def __init__(self, tree: Tree, image_folder: str, label_folder: str = "") -> None:
        folders = [(label_folder, True)] if label_folder else label_folders(tree, image_folder)
        self._tables = [
            (folder, suffix, own, {stem(name): name for name in names})
            for folder, own in folders
            for suffix in (TEXT, XML)
            if (names := tree.files(folder, suffix))
        ]
        self._image_stems = {stem(name) for name in tree.images(image_folder)}
        self._loose: dict[tuple[str, str], dict[str, str]] = {}

    def _loose_table(self, table: dict[str, str], own: bool) -> dict[str, str]:
        """The labels that fit no image exactly, by the names that they may have been meant for."""
        spare = {key: name for key, name in table.items() if key not in self._image_stems}
        # In a folder that serves several splits, a spare label may be another split's.
        originals = {key: fold(before_upload(key)) for key in spare} if own else {}
        claims = Counter(originals.values())
        restored = {original: spare[key] for key, original in originals.items() if claims[original] == 1}
        return restored | {fold(key): name for key, name in spare.items()}

    def labels(self, image_name: str) -> dict[str, str]:
        """The image's label files, by suffix."""
        found: dict[str, str] = {}
        image_stem = stem(image_name)
        for folder, suffix, own, table in self._tables:
            name = table.get(image_stem) or table.get(image_name)
            if name is None:
                if (folder, suffix) not in self._loose:
                    self._loose[folder, suffix] = self._loose_table(table, own)
                name = self._loose[folder, suffix].get(fold(image_stem))
            if name is not None and suffix not in found:
                found[suffix] = f"{folder}/{name}"
        return found

    def unmatched(self, used: set[str]) -> list[str]:
        """Label files that are meant for this folder's images but are not among `used`."""
        return [
            path
            for folder, _, own, table in self._tables
            if own
            for key, name in table.items()
            if (path := f"{folder}/{name}") not in used and key not in self._image_stems
            if not (is_names_file(name) or (split_named(key) and key.isalpha()) or fold(key).startswith(_NOT_LABELS))
        ]


def is_labelled(tree: Tree, image_folder: str) -> bool:
    """Whether a folder's images have a twin folder with labels in it, or any of them has a label elsewhere."""
    twins = [folder for folder, own in label_folders(tree, image_folder) if own and folder != image_folder]
    if any(tree.files(folder, suffix) for folder in twins for suffix in (TEXT, XML)):
        return True
    return any(map(Pairing(tree, image_folder).labels, tree.images(image_folder)))


def stray_label_folders(tree: Tree, image_folder: str, folders: list[str]) -> list[str]:
    """Those of `folders`, beside or in the image folder, that have no images but label files named for its images."""
    near = [folder for folder in folders if os.path.dirname(folder) in (image_folder, os.path.dirname(image_folder))]
    return [
        folder
        for folder in near
        if not tree.images(folder) and any(map(Pairing(tree, image_folder, folder).labels, tree.images(image_folder)))
    ]
