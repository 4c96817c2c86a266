"""From a path that the user gives to the sources of each split."""

import os
import re
from dataclasses import replace
from typing import Any

from mindyolo.config.data_paths import ARCHIVE_SUFFIXES
from mindyolo.data.datasets.cache import Cache
from mindyolo.data.datasets.discovery.data_yaml import DESCRIPTOR_SUFFIXES, DataYaml, find_data_yaml, read_data_yaml
from mindyolo.data.datasets.discovery.discover import (
    coco_files,
    coco_kind,
    from_coco_files,
    from_folders,
    from_lists,
    from_stray_labels,
)
from mindyolo.data.datasets.discovery.folder_names import fold, split_in, stem
from mindyolo.data.datasets.discovery.fs_snapshot import FileTree
from mindyolo.data.datasets.discovery.resolve_images import dataset_folder
from mindyolo.data.datasets.discovery.resolve_labels import is_labelled
from mindyolo.data.datasets.formats.class_names import only_classes_file
from mindyolo.data.datasets.problems import GuessedNames
from mindyolo.data.datasets.sources import CocoSource, ImageSource, Layout, Source, origin
from mindyolo.data.images import IMAGE_SUFFIXES
from mindyolo.errors import InputError, suggest
from mindyolo.io.text import peek_text

MAX_DEPTH = 12

_NOT_DATA = re.compile(r"runs(_[a-z]+)?|venv|site-packages|node_modules")  # predictions can look like labels
_ROBOFLOW_ENTRY = re.compile(r"\.\./(train|valid|test)/images/?")  # written whether or not the split was exported
# The suffix, a pattern in the content, and the format's name.
_UNSUPPORTED_FORMATS = (
    (".json", '"shapes"', "LabelMe JSON"),
    (".json", '"coordinates"', "CreateML JSON"),
    (".json", '"rectanglelabels"', "Label Studio's own JSON"),
    (".xml", "<annotations>", "CVAT's own XML"),
    (".csv", "xmin", "a CSV table"),
    (".txt", r"\.\w+ (\d+,){4}\d+\s", "a Keras YOLO list"),
)


def missing_path_message(path: str) -> str:
    """Say that a path does not exist, and name the nearest that does."""
    folder, name = os.path.split(path)
    while not os.path.exists(folder):
        folder, name = os.path.split(folder)
    try:
        return f"{path} does not exist.{suggest(name, os.listdir(folder))}"
    except OSError:
        return f"{path} does not exist."


def _update_image_sources(layout: Layout, **changes: Any) -> Layout:
    """Set these fields in each of a layout's image sources."""
    for sources in layout.splits.values():
        sources[:] = [replace(source, **changes) if isinstance(source, ImageSource) else source for source in sources]
    return layout


class SplitFinder:
    """Finds layouts and sources at absolute paths that exist."""

    def __init__(self, tree: FileTree, cache: Cache) -> None:
        self._tree = tree
        self._cache = cache
        self.guessed_names = GuessedNames()
        """Of the data.yaml files that were used. They are read on each run, so no index holds their findings."""

    def layout(self, path: str) -> Layout:
        """The splits of a dataset folder, archive, data.yaml, COCO file or list."""
        name = path.lower()
        if os.path.isdir(path):
            return self._folder_layout(path)
        if name.endswith(ARCHIVE_SUFFIXES):
            return self._folder_layout(self._cache.unpacked(path), path)
        if name.endswith(DESCRIPTOR_SUFFIXES):
            data_yaml = read_data_yaml(path)
            if data_yaml is None:
                raise InputError(f"{path} has no `train`, `val` or `names`. If it is a training config, use --config.")
            return self._data_yaml_layout(data_yaml)
        if name.endswith((".json", ".txt")):
            kind = split_in(stem(os.path.basename(path))) or coco_kind(self._tree, path, os.path.dirname(path))
            return Layout({kind or "train": self.sources(path, kind)})
        raise InputError(f"{path} is not a dataset. Give a folder, a zip or tar archive, a data.yaml or a COCO JSON.")

    def sources(self, path: str, kind: str) -> list[Source]:
        """The sources that a `*_set` key names. Of a whole dataset, that is its split of this kind, or its only one."""
        if not self._is_whole_dataset(path):
            root = path if os.path.isdir(path) else dataset_folder(path)
            return [self._source(path, kind, root)]
        layout = self.layout(path)
        if kind not in layout.splits and (len(layout.splits) != 1 or layout.broken):
            raise InputError(layout.broken.get(kind) or f"{path} has no {kind} split. Name the folder or file to use.")
        return layout.splits.get(kind) or next(iter(layout.splits.values()))

    def _is_whole_dataset(self, path: str) -> bool:
        if path.lower().endswith(ARCHIVE_SUFFIXES + DESCRIPTOR_SUFFIXES):
            return True
        if not os.path.isdir(path):
            return False
        tree = self._tree
        if tree.child(path, "ImageSets") or find_data_yaml(tree, [path]):
            return True
        folders = [path, tree.child(path, "annotations")]
        has_coco_file = any(coco_files(tree, folder) for folder in folders if folder)
        return has_coco_file and not self._has_labels(path)

    def _has_labels(self, root: str) -> bool:
        tree = self._tree
        return any(tree.images(folder) and is_labelled(tree, folder) for folder in tree.walk(root, MAX_DEPTH))

    def _source(self, path: str, kind: str, root: str) -> Source:
        if os.path.isdir(path):
            folders = tuple(filter(self._tree.images, self._tree.walk(path, MAX_DEPTH)))
            if not folders:
                raise InputError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
            return ImageSource(root, kind, folders)
        if path.lower().endswith(".json"):
            return CocoSource(root, kind, path)
        if path.lower().endswith(IMAGE_SUFFIXES):
            return ImageSource(root, kind, files=(path,))
        return ImageSource(root, kind, list_file=path)

    def _folder_layout(self, root: str, archive: str = "") -> Layout:
        folders = list(self._tree.walk(root, MAX_DEPTH, lambda name: _NOT_DATA.fullmatch(fold(name))))
        data_yaml = find_data_yaml(self._tree, folders)
        if data_yaml:
            return self._data_yaml_layout(data_yaml)
        layout = self._discover(root, folders)
        if layout:
            return _update_image_sources(layout, classes_file=only_classes_file(self._tree, folders))
        archives = self._tree.files(root, *ARCHIVE_SUFFIXES)
        if len(archives) == 1 and not archive:
            return self.layout(os.path.join(root, archives[0]))
        raise InputError(self._why_no_dataset(archive or root, folders))

    def _discover(self, root: str, folders: list[str]) -> Layout | None:
        listed = from_lists(self._tree, root, folders)
        files = [file for folder in folders for file in coco_files(self._tree, folder)]
        if listed and (not files or self._has_labels(root)):
            unlisted = {"train", "val"} - {*listed.splits, *listed.broken}
            by_folder = from_folders(self._tree, root, folders) if unlisted else None
            if by_folder:
                for kind, sources in by_folder.splits.items():
                    if kind in unlisted and sources[0].kind == kind:  # a folder that is named for the split
                        listed.splits[kind] = sources
            return listed
        coco = from_coco_files(self._tree, root, files) if files else None
        if coco and "train" in coco.splits and "val" in coco.splits:
            return coco
        # Label files for every split are preferred to a JSON that was made for evaluation alone.
        by_folder = from_folders(self._tree, root, folders)
        if coco:
            return by_folder if by_folder and set(by_folder.splits) > set(coco.splits) else coco
        return by_folder or from_stray_labels(self._tree, root, folders)

    def _why_no_dataset(self, shown: str, folders: list[str]) -> str:
        tree = self._tree
        for suffix, pattern, name in _UNSUPPORTED_FORMATS:
            samples = [os.path.join(folder, file) for folder in folders for file in tree.files(folder, suffix)[:3]]
            for file in samples:
                if re.search(pattern, peek_text(file) + "\n"):
                    return f"{file} is {name}, which is not supported. Export the labels as COCO, YOLO or Pascal VOC."
        images = sum(len(tree.images(folder)) for folder in folders)
        archives = tree.files(folders[0], *ARCHIVE_SUFFIXES)
        if not images and archives:
            return (
                f"{shown} holds archives ({', '.join(archives[:4])}) but no images. Unpack them into one folder, "
                "or name them with --data.train_set and --data.val_set."
            )
        if not images:
            return f"{shown} holds no images. Give the folder that has both the images and their labels."
        return (
            f"{shown} holds {images:,} images but no labels for them. Looked for a COCO JSON file, and for .txt or "
            ".xml files with the images' names, beside them or in a `labels` or `Annotations` folder."
        )

    def _data_yaml_layout(self, data_yaml: DataYaml) -> Layout:
        root = os.path.dirname(data_yaml.file)
        layout = Layout()
        for kind, entries in data_yaml.entries.items():
            try:
                layout.splits[kind] = self._entry_sources(data_yaml, kind, layout)
            except InputError as error:
                if not _ROBOFLOW_ENTRY.fullmatch(entries[0]) or len(entries) > 1:
                    layout.broken[kind] = str(error)
                else:
                    layout.findings.add("absent_split", str(error), data_yaml.file, split=kind)
        if not layout.splits and not layout.broken:
            # It names no split, or only Roboflow's three for an `export` folder.
            folders = list(self._tree.walk(root, MAX_DEPTH))
            found = self._discover(root, folders)
            if not found and not data_yaml.entries:
                raise InputError(self._why_no_dataset(root, folders))
            layout = found or layout
        else:
            self._report_left_out(data_yaml, layout)
        numbers = tuple(map(str, range(data_yaml.class_count)))
        class_names = data_yaml.class_names
        self.guessed_names.add(class_names.file, class_names.guessed_encoding, class_names.names)
        layout.names = class_names.names
        return _update_image_sources(
            layout, names=class_names.names, fallback_names=numbers, keypoints=class_names.keypoints
        )

    def _report_left_out(self, data_yaml: DataYaml, layout: Layout) -> None:
        for subset in data_yaml.subsets:
            message = f"the subset {subset} is not used, since it names no split. List it under `train` or `val`."
            layout.findings.add("unused_file", message, data_yaml.file)
        if "val" not in data_yaml.entries:
            tree = self._tree
            root = os.path.dirname(data_yaml.file)
            tops = [os.path.join(root, name) for name in tree.structural_subfolders(root)]
            below = [os.path.join(top, name) for top in tops for name in tree.structural_subfolders(top)]
            by_folder = from_folders(tree, root, tops + below)
            unused = by_folder.splits.get("val", []) if by_folder else []
            for source in unused:
                message = (
                    f"it has no `val` key, so {origin(source)} is not the validation split. Add the key to use it."
                )
                layout.findings.add("unused_file", message, data_yaml.file)

    def _entry_sources(self, data_yaml: DataYaml, kind: str, layout: Layout) -> list[Source]:
        root = os.path.dirname(data_yaml.file)
        sources: list[Source] = []
        images = []
        for entry in data_yaml.entries[kind]:
            found = data_yaml.resolve(self._tree, entry)
            written = os.path.normpath(os.path.join(root, data_yaml.base, entry))
            if not found:
                raise InputError(f"{data_yaml.file}: `{kind}` is '{entry}', but {missing_path_message(written)}")
            if os.path.exists(written) and not os.path.samefile(written, found):
                message = f"`{kind}: {entry}` is taken to mean {found}, and not {written}."
                layout.findings.add("unused_file", message, data_yaml.file)
            if found.lower().endswith(IMAGE_SUFFIXES):
                images.append(found)
                continue
            files = coco_files(self._tree, found)
            if len(files) == 1 and not self._has_labels(found):
                sources.append(CocoSource(root, kind, files[0]))
            else:
                sources.append(self._source(found, kind, root))
        if images:
            sources.append(ImageSource(root, kind, files=tuple(images)))
        return sources
