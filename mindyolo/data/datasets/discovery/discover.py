"""Finds the splits of a folder that has no data.yaml, from its lists, annotation files or labelled folders."""

import os
import re
from pathlib import Path

from mindyolo.data.datasets.discovery.annotation_files import MANY_FILES, AnnotationFile, subsets_by_kind
from mindyolo.data.datasets.discovery.folder_names import fold, holds_images, holds_labels, split_in, split_named, stem
from mindyolo.data.datasets.discovery.fs_snapshot import FileTree
from mindyolo.data.datasets.discovery.resolve_images import dataset_folder, list_entries
from mindyolo.data.datasets.discovery.resolve_labels import is_labelled, stray_label_folders
from mindyolo.data.datasets.formats.table import PER_IMAGE
from mindyolo.data.datasets.sources import AnnotationSource, ImageSource, Layout, Source
from mindyolo.data.images import IMAGE_SUFFIXES
from mindyolo.errors import InputError
from mindyolo.io.text import peek_text

_YOLO_ROW = re.compile(r"[-+.\de]+([\s,;]+[-+.\de]+){3,}")


_SourcesByKind = dict[str, list[tuple[str, Source]]]
"""For each kind of split, its sources and the file or folder of each. The kind "" is for those that name no split."""


def _kind_among_siblings(tree: FileTree, folder: str) -> str:
    """The split of a folder such as `pets_val`, if it is the only one of its kind and train is among its neighbours."""
    parent, name = os.path.split(folder)
    kind = split_in(name)
    if not kind:
        return ""
    kinds = [other for other in map(split_in, tree.subfolders(parent)) if other]
    return kind if kinds.count(kind) == 1 and "train" in kinds and len(set(kinds)) > 1 else ""


def kind_by_place(tree: FileTree, folder: str, top: str) -> str:
    """The split that a folder's path names, from `top` down or just above it; "" if none."""
    parts = Path(folder).relative_to(top).parts
    if kind := next(filter(None, map(split_named, parts)), ""):
        return kind
    for depth in range(1, len(parts) + 1):
        if kind := _kind_among_siblings(tree, os.path.join(top, *parts[:depth])):
            return kind
    for above in (Path(top), Path(top).parent):
        kind = split_named(above.name)
        # A folder called `test` is only a split if another split is beside it.
        if kind == "test":
            sibling_kinds = {split_named(name) for name in tree.subfolders(str(above.parent))} - {""}
            if len(sibling_kinds) > 1:
                return kind
        elif kind:
            return kind
        if not holds_images(above.name) and not holds_labels(above.name):
            break
    return ""


def file_kind(tree: FileTree, file: str, top: str) -> str:
    return split_in(stem(os.path.basename(file))) or kind_by_place(tree, os.path.dirname(file), top)


def _fill_layout(layout: Layout, found: _SourcesByKind) -> Layout:
    """Add the sources to a layout. Those that name no split become train, unless there is a training split."""
    unsplit = found.pop("", [])
    if "train" in found:
        for path, _ in unsplit:
            layout.findings.add("unused_file", "its name says no split, and there is a training split.", path)
    elif unsplit:
        found["train"] = unsplit
    for kind, pairs in found.items():
        files = [path for path, _ in pairs if os.path.isfile(path)]
        if len({os.path.dirname(file) for file in files}) < len(files):
            layout.broken[kind] = (
                f"Several files could be the {kind} split: {', '.join(files)}. "
                f"Name the one you mean, or a list of them, with --data.{kind}_set."
            )
        else:
            layout.splits[kind] = [source for _, source in pairs]
    return layout


def _has_only_images(coco_file: str) -> bool:
    return fold(os.path.basename(coco_file)).startswith("image_info")


def from_annotation_files(tree: FileTree, root: str, files: list[AnnotationFile]) -> Layout:
    top = os.path.commonpath([os.path.dirname(file.path) for file in files])
    found: _SourcesByKind = {}
    for file in sorted(files, key=lambda file: (_has_only_images(file.path), file)):
        by_kind = subsets_by_kind(tree, file)
        for kind, subsets in by_kind.items():
            shown = file.path if kind else f"{file.path}, subset '{subsets[0]}'"
            source = AnnotationSource(root, kind, file.path, format=file.format, subsets=subsets)
            found.setdefault(kind, []).append((shown, source))
        kind = file_kind(tree, file.path, top)
        # A list of images without boxes is used only for a split that has nothing better.
        has_better = kind in found or (found and not kind)
        if not by_kind and not (_has_only_images(file.path) and has_better):
            found.setdefault(kind, []).append((file.path, AnnotationSource(root, kind, file.path, format=file.format)))
    return _fill_layout(Layout(), found)


def _in_image_sets(folder: str) -> bool:
    parts = [fold(part) for part in Path(folder).parts[-2:]]
    return parts[-1] == "imagesets" or parts == ["imagesets", "main"]


def _first_entry(file: str) -> str:
    entries = list_entries(peek_text(file))
    return entries[0][1] if entries else ""


def _lists_in(tree: FileTree, folder: str) -> list[str]:
    """A folder's list files that are named for a split."""
    names = tree.files(folder, ".txt")
    if "imagesets" in map(fold, Path(folder).parts[-2:]):
        names = [name for name in names if _in_image_sets(folder) and stem(name).isalpha()]
    elif len(names) > MANY_FILES:
        names = [name for name in names if name[0].isalpha() and stem(name).isalpha()]
    lists = []
    for name in names:
        if not split_in(stem(name)):
            continue
        first = _first_entry(os.path.join(folder, name))
        is_stem = stem(name).isalpha() and first and not _YOLO_ROW.fullmatch(first)
        if first.lower().endswith(IMAGE_SUFFIXES) or is_stem:
            lists.append(name)
    return lists


def _plainest(names: list[str]) -> list[str]:
    """Of the lists for one split, `train.txt` is preferred to `train1.txt`, and that to `train_small.txt`."""

    def rank(name: str) -> tuple[bool, bool]:
        is_plain = bool(split_named(stem(name)))
        return is_plain, is_plain and stem(name).isalpha() and fold(stem(name)) != "trainval"

    kept = []
    for name in names:
        rivals = [other for other in names if split_in(other) == split_in(name)]
        if rank(name) == max(map(rank, rivals)) or fold(stem(name)) == "trainval":
            kept.append(name)
    return kept


def _subset_lists(tree: FileTree, folder: str) -> list[str]:
    """The lists of an ImageSets folder that name no split, such as CVAT's `default.txt`. VOC's class lists are not."""
    files = [os.path.join(folder, name) for name in tree.files(folder, ".txt") if not split_in(stem(name))]
    first_entries = {file: _first_entry(file) for file in files}
    return [file for file, entry in first_entries.items() if entry and not re.fullmatch(r".+\s(-1|0|1)", entry)]


def from_lists(tree: FileTree, root: str, folders: list[str]) -> Layout | None:
    """The layout that the list files nearest the top give: `train.txt` and its like, or VOC's ImageSets."""
    found: _SourcesByKind = {}
    layout = Layout()
    depth = 0
    for folder in folders:
        if found and folder.count(os.sep) > depth:
            break
        depth = folder.count(os.sep)
        lists = _lists_in(tree, folder)
        used = _plainest(lists)
        for name in sorted(set(lists) - set(used)):
            kind = split_in(name)
            message = f"another list is the {kind} split. To use this one, name it with --data.{kind}_set."
            layout.findings.add("unused_file", message, os.path.join(folder, name))
        files = {fold(stem(name)): os.path.join(folder, name) for name in used}
        trainval = files.pop("trainval", "")
        by_kind = {split_in(name): file for name, file in files.items()}
        for name, file in files.items():
            kind = split_in(name)
            found.setdefault(kind, []).append((file, ImageSource(_root_of(file, root), kind, list_file=file)))
        if files and _in_image_sets(folder):
            for file in _subset_lists(tree, folder):
                found.setdefault("", []).append((file, ImageSource(_root_of(file, root), list_file=file)))
        if trainval and "train" not in by_kind:
            source = ImageSource(_root_of(trainval, root), "train", list_file=trainval, without=by_kind.get("val", ""))
            found.setdefault("train", []).append((trainval, source))
    if not found:
        return None
    _fill_layout(layout, found)
    roots = {source.root for pairs in found.values() for _, source in pairs}
    if root in roots:
        return layout
    for folder in folders:
        beside = os.path.dirname(folder) in map(os.path.dirname, roots) and folder not in roots
        if beside and tree.child(folder, "JPEGImages"):  # as VOC2012 beside VOC2007
            layout.findings.add("unused_file", "it has no ImageSets lists. Name it with --data.train_set.", folder)
    return layout


def _root_of(list_file: str, root: str) -> str:
    return dataset_folder(list_file) if _in_image_sets(os.path.dirname(list_file)) else root


def _is_second_camera(tree: FileTree, folder: str) -> bool:
    """KITTI labels only `image_2`, the left camera."""
    parent, name = os.path.split(folder)
    return (fold(name) == "image_3" and bool(tree.child(parent, "image_2"))) or "data_object_image_3" in folder


def from_folders(tree: FileTree, root: str, folders: list[str], formats: tuple[str, ...]) -> Layout | None:
    """The layout of the folders whose images have labels. Unlabelled folders join only if named like one of them."""
    with_images = [folder for folder in folders if tree.images(folder)]
    labelled = {folder for folder in with_images if is_labelled(tree, folder, formats)}
    if not labelled:
        return None
    layout = Layout()
    chosen = []
    for folder in with_images:
        parts = Path(folder).relative_to(root).parts
        in_image_folder = holds_images(os.path.basename(root)) or any(map(holds_images, parts))
        named_like_images = parts and (split_named(parts[-1]) or in_image_folder)
        named_like_masks = any(re.search("mask|segment", fold(part)) for part in parts)
        if folder in labelled or (named_like_images and not named_like_masks and not _is_second_camera(tree, folder)):
            chosen.append(folder)
        elif not named_like_masks and is_labelled(tree, folder, PER_IMAGE):
            message = "its labels are in another format than the rest. To use it too, list it in --data.train_set."
            layout.findings.add("unused_file", message, folder)
        elif len(tree.images(folder)) > 1 and not any(fold(part).startswith("segmentation") for part in parts):
            layout.findings.add("unused_file", "none of the images in this folder has a label.", folder)
    top = os.path.commonpath(chosen)
    by_kind: dict[str, list[str]] = {}
    for folder in chosen:
        by_kind.setdefault(kind_by_place(tree, folder, top), []).append(folder)
    found: _SourcesByKind = {}
    for kind, image_folders in by_kind.items():
        found[kind] = [(image_folders[0], ImageSource(root, kind, tuple(image_folders)))]
    return _fill_layout(layout, found)


def from_stray_labels(tree: FileTree, root: str, folders: list[str], formats: tuple[str, ...]) -> Layout | None:
    """The layout of images whose labels are in a folder of any name, as labelImg's "Change Save Dir" leaves them."""
    pairs = {}
    for folder in filter(tree.images, folders):
        strays = stray_label_folders(tree, folder, folders, formats)
        if len(strays) > 1:
            raise InputError(f"{' and '.join(strays)} could each label {folder}. Rename the right one to `labels`.")
        if strays:
            pairs[folder] = strays[0]
    for labels in set(pairs.values()):
        image_folders = [folder for folder in pairs if pairs[folder] == labels]
        stems = [each for folder in image_folders for each in set(map(stem, tree.images(folder)))]
        if len(set(stems)) < len(stems):
            raise InputError(
                f"{labels} could label {' or '.join(image_folders)}. Rename the right pair to `images` and `labels`."
            )
    found: _SourcesByKind = {}
    top = os.path.commonpath(list(pairs) or [root])
    for folder, labels in pairs.items():
        kind = kind_by_place(tree, folder, top)
        found.setdefault(kind, []).append((folder, ImageSource(root, kind, (folder,), label_folder=labels)))
    return _fill_layout(Layout(), found) if found else None
