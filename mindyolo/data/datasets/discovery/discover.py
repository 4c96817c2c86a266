"""Tell a folder's splits from what it holds, when nothing describes it: lists, COCO files, or labelled folders."""

import os
import re
from pathlib import Path

from mindyolo.data.datasets.discovery.folder_names import fold, holds_images, holds_labels, split_in, split_named, stem
from mindyolo.data.datasets.discovery.fs_snapshot import Tree
from mindyolo.data.datasets.discovery.resolve_images import dataset_folder, list_entries
from mindyolo.data.datasets.discovery.resolve_labels import is_labelled, stray_label_folders
from mindyolo.data.datasets.sources import CocoSource, ImageSource, Layout, Source
from mindyolo.data.images import IMAGE_SUFFIXES
from mindyolo.errors import InputError

_OTHER_COCO_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "labels")
_YOLO_ROW = re.compile(r"[-+.\de]+([\s,;]+[-+.\de]+){3,}")
_PEEK_BYTES = 1 << 16
_MANY_FILES = 200  # a folder with more text or JSON files than this has one for each image


def peek(file: str) -> tuple[str, str]:
    """The start and the end of a file, good enough to search for ASCII words whatever its encoding."""
    try:
        with open(file, "rb") as content:
            head = content.read(_PEEK_BYTES)
            content.seek(max(len(head), os.fstat(content.fileno()).st_size - _PEEK_BYTES))
            tail = content.read()
    except OSError:
        return "", ""
    head = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")  # the bytes of any byte-order mark
    return head.decode("latin-1"), tail.replace(b"\0", b"").decode("latin-1")


def _is_coco(file: str) -> bool:
    head, tail = peek(file)
    name = fold(os.path.basename(file))
    # A damaged file of such a name must be reported, and not passed over.
    named = name.startswith(("instances_", "_annotations.coco")) or bool(split_in(name) and not head.strip())
    keys = set(re.findall(r'"(images|annotations|file_name|image_id)"\s*:', head + tail))
    return head.lstrip()[:1] != "[" and (named or len(keys) > 1)


def coco_files(tree: Tree, folder: str) -> list[str]:
    """A folder's COCO files that can hold boxes."""
    names = tree.files(folder, ".json")
    if len(names) > _MANY_FILES:
        names = [name for name in names if re.search("annot|coco|instances|result", fold(name))]
    if any(fold(name).startswith("instances") for name in names):
        names = [name for name in names if not fold(name).startswith(_OTHER_COCO_TASKS)]
    return list(filter(_is_coco, (os.path.join(folder, name) for name in names[:_MANY_FILES])))


def _kind_among_siblings(tree: Tree, folder: str) -> str:
    """The split of a folder such as `pets_val`, if it is the only one of its kind and train is among its neighbours."""
    parent, name = os.path.split(folder)
    if not (kind := split_in(name)):
        return ""
    kinds = [other for other in map(split_in, tree.subfolders(parent)) if other]
    return kind if kinds.count(kind) == 1 and "train" in kinds and len(set(kinds)) > 1 else ""


def kind_by_place(tree: Tree, folder: str, top: str) -> str:
    """The split that a folder's path names, from `top` down or just above it; "" if none."""
    parts = Path(folder).relative_to(top).parts
    if kind := next(filter(None, map(split_named, parts)), ""):
        return kind
    for depth in range(1, len(parts) + 1):
        if kind := _kind_among_siblings(tree, os.path.join(top, *parts[:depth])):
            return kind
    for above in (Path(top), Path(top).parent):
        kind = split_named(above.name)
        # A folder called `test` is only a split if it has another for a neighbour.
        if kind and (kind != "test" or len(set(map(split_named, tree.subfolders(str(above.parent)))) - {""}) > 1):
            return kind
        if not holds_images(above.name) and not holds_labels(above.name):
            break
    return ""


def coco_kind(tree: Tree, file: str, top: str) -> str:
    return split_in(stem(os.path.basename(file))) or kind_by_place(tree, os.path.dirname(file), top)


def _settle(layout: Layout, found: dict[str, list[tuple[str, Source]]]) -> Layout:
    """Fill a layout from the (file, source) pairs of each kind; the kind "" is for those that name no split."""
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


def from_coco_files(tree: Tree, root: str, files: list[str]) -> Layout:
    top = os.path.commonpath([os.path.dirname(file) for file in files])
    found: dict[str, list[tuple[str, Source]]] = {}
    for file in sorted(files, key=lambda file: (fold(os.path.basename(file)).startswith("image_info"), file)):
        kind = coco_kind(tree, file, top)
        # A list of images without boxes only stands in for a split that has nothing better.
        if not fold(os.path.basename(file)).startswith("image_info") or not (kind in found or (found and not kind)):
            found.setdefault(kind, []).append((file, CocoSource(root, kind, file)))
    return _settle(Layout(), found)


def _in_image_sets(folder: str) -> bool:
    parts = [fold(part) for part in Path(folder).parts[-2:]]
    return parts[-1] == "imagesets" or parts == ["imagesets", "main"]


def _first_entry(file: str) -> str:
    return next((entry for _, entry in list_entries(peek(file)[0].replace("\r", "\n"))), "")


def _lists_in(tree: Tree, folder: str) -> list[str]:
    """A folder's list files that are named for a split. Where some have only that for a name, only those."""
    names = tree.files(folder, ".txt")
    if "imagesets" in map(fold, Path(folder).parts[-2:]):
        names = [name for name in names if _in_image_sets(folder) and stem(name).isalpha()]
    elif len(names) > _MANY_FILES:
        names = [name for name in names if name[0].isalpha() and stem(name).isalpha()]
    lists = []
    for name in (name for name in names if split_in(stem(name))):
        first = _first_entry(os.path.join(folder, name))
        is_stem = stem(name).isalpha() and first and not _YOLO_ROW.fullmatch(first)
        if first.lower().endswith(IMAGE_SUFFIXES) or is_stem:
            lists.append(name)
    plain = {split_in(name) for name in lists if split_named(stem(name))}
    return [name for name in lists if split_named(stem(name)) or split_in(name) not in plain]


def _subset_lists(tree: Tree, folder: str) -> list[str]:
    """The lists of an ImageSets folder that name no split, such as CVAT's `default.txt`. VOC's class lists are not."""
    files = [os.path.join(folder, name) for name in tree.files(folder, ".txt") if not split_in(stem(name))]
    return [file for file in files if (entry := _first_entry(file)) and not re.fullmatch(r".+\s(-1|0|1)", entry)]


def from_lists(tree: Tree, root: str, folders: list[str]) -> Layout | None:
    """The layout that the list files nearest the top give: `train.txt` and its like, or VOC's ImageSets."""
    found: dict[str, list[tuple[str, Source]]] = {}
    depth = 0
    for folder in folders:
        if found and folder.count(os.sep) > depth:
            break
        depth = folder.count(os.sep)
        files = {fold(stem(name)): os.path.join(folder, name) for name in _lists_in(tree, folder)}
        both = files.pop("trainval", "")
        by_kind = {split_in(name): file for name, file in files.items()}
        for name, file in files.items():
            kind = split_in(name)
            found.setdefault(kind, []).append((file, ImageSource(_root_of(file, root), kind, list_file=file)))
        for file in _subset_lists(tree, folder) if files and _in_image_sets(folder) else ():
            found.setdefault("", []).append((file, ImageSource(_root_of(file, root), list_file=file)))
        if both and "train" not in by_kind:
            source = ImageSource(_root_of(both, root), "train", list_file=both, without=by_kind.get("val", ""))
            found.setdefault("train", []).append((both, source))
    if not found:
        return None
    layout = _settle(Layout(), found)
    roots = {source.root for pairs in found.values() for _, source in pairs}
    for folder in folders if root not in roots else ():
        beside = os.path.dirname(folder) in map(os.path.dirname, roots) and folder not in roots
        if beside and tree.child(folder, "JPEGImages"):  # as VOC2012 beside VOC2007
            layout.findings.add("unused_file", "it has no ImageSets lists. Name it with --data.train_set.", folder)
    return layout


def _root_of(list_file: str, root: str) -> str:
    return dataset_folder(list_file) if _in_image_sets(os.path.dirname(list_file)) else root


def from_folders(tree: Tree, root: str, folders: list[str]) -> Layout | None:
    """The layout of the folders whose images have labels. Unlabelled folders join only if named like one of them."""
    with_images = [folder for folder in folders if tree.images(folder)]
    labelled = {folder for folder in with_images if is_labelled(tree, folder)}
    if not labelled:
        return None
    layout = Layout()
    chosen = []
    for folder in with_images:
        parts = Path(folder).relative_to(root).parts
        named = parts and (split_named(parts[-1]) or any(map(holds_images, (os.path.basename(root), *parts))))
        if folder in labelled or (named and not any(re.search("mask|segment", fold(part)) for part in parts)):
            chosen.append(folder)
        elif len(tree.images(folder)) > 1 and not any(fold(part).startswith("segmentation") for part in parts):
            layout.findings.add("unused_file", "none of the images in this folder has a label.", folder)
    top = os.path.commonpath(chosen)
    kinds = dict[str, list[str]]()
    for folder in chosen:
        kinds.setdefault(kind_by_place(tree, folder, top), []).append(folder)
    return _settle(layout, {kind: [(of[0], ImageSource(root, kind, tuple(of)))] for kind, of in kinds.items()})


def from_stray_labels(tree: Tree, root: str, folders: list[str]) -> Layout | None:
    """The layout of images whose labels lie in a folder of any name, as labelImg's "Change Save Dir" leaves them."""
    pairs = {}
    for folder in filter(tree.images, folders):
        strays = stray_label_folders(tree, folder, folders)
        if len(strays) > 1:
            raise InputError(f"{' and '.join(strays)} could each label {folder}. Rename the right one to `labels`.")
        if strays:
            pairs[folder] = strays[0]
    for labels in set(pairs.values()):
        rivals = [folder for folder in pairs if pairs[folder] == labels]
        stems = [each for folder in rivals for each in set(map(stem, tree.images(folder)))]
        if len(set(stems)) < len(stems):
            raise InputError(
                f"{labels} could label {' or '.join(rivals)}. Rename the right pair to `images` and `labels`."
            )
    found: dict[str, list[tuple[str, Source]]] = {}
    top = os.path.commonpath(list(pairs) or [root])
    for folder, labels in pairs.items():
        kind = kind_by_place(tree, folder, top)
        found.setdefault(kind, []).append((folder, ImageSource(root, kind, (folder,), label_folder=labels)))
    return _settle(Layout(), found) if found else None
