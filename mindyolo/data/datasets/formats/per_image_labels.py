"""Reads images that each have their own label file: YOLO text or VOC XML."""

import os

from mindyolo.data.datasets.discovery.folder_names import fold, stem
from mindyolo.data.datasets.discovery.fs_snapshot import FileTree, map_files
from mindyolo.data.datasets.discovery.resolve_images import file_name, listed_images
from mindyolo.data.datasets.discovery.resolve_labels import TEXT, XML, LabelMatcher
from mindyolo.data.datasets.formats.class_names import (
    ClassNames,
    classes_file,
    has_blank_line,
    nearest_class_names,
    read_names_file,
)
from mindyolo.data.datasets.formats.voc import parse_voc
from mindyolo.data.datasets.formats.yolo import parse_yolo
from mindyolo.data.datasets.problems import LabelError
from mindyolo.data.datasets.raw_annotations import RawAnnotations, RawImage
from mindyolo.data.datasets.sources import ImageSource
from mindyolo.errors import InputError
from mindyolo.io.text import decode, read_bytes

MAX_LABEL_BYTES = 64 << 20

_UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".ppm", ".pgm", ".pfm")


class PerImageLabelReader:
    """Reads one source. A bad label file is recorded and the rest are still read, so that a check lists them all."""

    def __init__(self, tree: FileTree, source: ImageSource, raw: RawAnnotations) -> None:
        self._tree = tree
        self._source = source
        self._raw = raw
        self._matchers: dict[str, LabelMatcher] = {}
        self._class_names_by_folder: dict[str, ClassNames] = {}
        self._class_tables: dict[tuple[str, ...], dict[int, int]] = {}

    def read(self) -> None:
        raw = self._raw
        first = len(self._raw.images)
        self._add_images()
        labels = {
            number: self._label_of(raw.images[number].path)
            for number in range(first, len(raw.images))
            if raw.images[number].found
        }
        self._match_orphan_labels(labels)
        image_of_label: dict[str, str] = {}
        contents = map_files(self._load, list(labels.values()), "Reading labels")
        for (number, label), data in zip(labels.items(), contents, strict=True):
            path = raw.images[number].path
            if not label:
                raw.findings.add("no_label", "it has no label file, so it counts as background.", path)
                continue
            if image_of_label.setdefault(label, path) != path:
                message = f"its boxes go to both {image_of_label[label]} and {path}."
                raw.findings.add("shared_label", message, label)
            try:
                if isinstance(data, InputError):
                    raise data
                if label.lower().endswith(XML):
                    self._add_voc(number, label, data)
                else:
                    self._add_yolo(number, label, data)
            except LabelError as error:
                raw.findings.add(error.kind, str(error), label, error.line)
            except InputError as error:
                self._tree.note_failure(error)
                raw.findings.add("bad_label", str(error), label)

    def _add_images(self) -> None:
        tree = self._tree
        source = self._source
        # Each entry is a line in the list file (0 if there is none), a path, and whether the image exists.
        entries = [(0, f"{folder}/{name}", True) for folder in source.folders for name in tree.images(folder)]
        entries += [(0, path, True) for folder in source.folders for path in self._unsupported_images(folder)]
        entries += [(0, path, True) for path in source.files]
        if source.list_file:
            entries += listed_images(tree, source.list_file, source.root, source.kind)
        if source.without:
            left_out = {path for _, path, _ in listed_images(tree, source.without, source.root, source.kind)}
            entries = [entry for entry in entries if entry[1] not in left_out]
        for line, path, found in entries:
            if not self._raw.is_repeat(path, source.list_file, line):
                self._raw.add_image(RawImage(path, found=found))
                if not found:
                    self._raw.findings.add("missing_image", f"there is no image {path}.", source.list_file, line)

    def _unsupported_images(self, folder: str) -> list[str]:
        """Labelled images of a format that cannot be read, with no converted copy. They count as unreadable."""
        names = self._tree.files(folder, *_UNSUPPORTED_SUFFIXES)
        converted = set(map(stem, self._tree.images(folder))) if names else set()
        return [
            f"{folder}/{name}" for name in names if stem(name) not in converted and self._matcher(folder).labels(name)
        ]

    def _matcher(self, folder: str) -> LabelMatcher:
        if folder not in self._matchers:
            self._matchers[folder] = LabelMatcher(self._tree, folder, self._source.label_folder)
        return self._matchers[folder]

    def _label_of(self, image: str) -> str:
        folder, _, name = image.rpartition("/")
        labels = self._matcher(folder).labels(name)
        if len(labels) < 2:
            return labels.get(TEXT) or labels.get(XML, "")
        # Text that has class names with it is a finished conversion; without them, the XML says more.
        label = labels[TEXT if self._class_names(labels[TEXT]).names else XML]
        self._raw.findings.add("two_labels", f"it has a YOLO and a VOC label; {label} is used.", image)
        return label

    def _match_orphan_labels(self, labels: dict[int, str]) -> None:
        """Give an unlabelled image the XML whose <filename> names it, and report the labels that fit no image."""
        images = self._raw.images
        used = set(labels.values())
        unlabelled = {fold(images[number].path): number for number, label in labels.items() if not label}
        for folder, matcher in self._matchers.items():
            for orphan in matcher.unmatched(used):
                used.add(orphan)
                image = fold(f"{folder}/{self._image_named_in(orphan)}") if unlabelled else ""
                if image in unlabelled:
                    labels[unlabelled.pop(image)] = orphan
                elif folder in self._source.folders:
                    self._raw.findings.add("orphan_label", f"no image in {folder} has this name.", orphan)

    def _image_named_in(self, label: str) -> str:
        """The <filename> of a VOC label; "" for any other file."""
        if not label.lower().endswith(XML):
            return ""
        data = self._load(label)
        if isinstance(data, InputError):
            return ""
        try:
            return file_name(parse_voc(data, label).image_name)
        except (LabelError, InputError):
            return ""

    def _load(self, label: str) -> bytes | InputError:
        if not label:
            return b""
        self._tree.watch(label)
        try:
            return read_bytes(label, MAX_LABEL_BYTES)
        except InputError as error:
            return error

    def _class_names(self, label: str) -> ClassNames:
        folder = label.rpartition("/")[0]
        if folder not in self._class_names_by_folder:
            self._class_names_by_folder[folder] = ClassNames()  # so that a bad names file is reported once
            found = self._find_class_names(folder)
            self._class_names_by_folder[folder] = found
            self._raw.guessed_names.add(found.file, found.guessed_encoding, found.names)
        return self._class_names_by_folder[folder]

    def _find_class_names(self, folder: str) -> ClassNames:
        tree = self._tree
        source = self._source
        findings = self._raw.findings
        if source.names:
            if file := classes_file(tree, folder):
                tree.watch(file)
                self._compare_order(file, read_names_file(file).names, source.names)
            return ClassNames(source.names)
        class_names = nearest_class_names(tree, folder, source.root)
        file = classes_file(tree, folder)
        if file and has_blank_line(file):
            message = "its blank lines take no class number. If the labels count them, put a name on each."
            findings.add("odd_class", message, file)
        if class_names.names or not source.classes_file:
            return class_names
        tree.watch(source.classes_file)
        findings.add("odd_class", f"these labels have no classes.txt, so {source.classes_file} names them.", folder)
        return read_names_file(source.classes_file)

    def _compare_order(self, file: str, own: tuple[str, ...], used: tuple[str, ...]) -> None:
        for number, name in enumerate(own):
            if name in used and name not in used[number : number + 1]:
                message = (
                    f"'{name}' is class {number} here, but {used.index(name)} in the `names` that are used. "
                    "If the labels were made with this file, put `names` in its order."
                )
                self._raw.findings.add("odd_class", message, file)
                return

    def _class_table(self, label: str) -> tuple[dict[int, int], bool]:
        """The class in `raw.names` for each YOLO number, and whether other numbers are errors."""
        raw = self._raw
        names = self._class_names(label).names or self._source.fallback_names
        if names not in self._class_tables:
            table = {number: raw.class_number(name, number) for number, name in enumerate(names) if name}
            self._class_tables[names] = table
            if len(set(table.values())) < len(table):
                repeated = next(name for number, name in enumerate(names) if name and name in names[:number])
                message = f"two class numbers are both named '{repeated}', so they are one class."
                raw.findings.add("odd_class", message, os.path.dirname(label))
            if () in self._class_tables and len(self._class_tables) > 1:
                message = (
                    "some label folders have class names and others none, so their classes are kept apart. "
                    "Give each folder a classes.txt."
                )
                raw.findings.add("odd_class", message, self._source.root)
            raw.naming = "listed" if names else "numbered"
        return self._class_tables[names], bool(names)

    def _add_yolo(self, image: int, label: str, data: bytes) -> None:
        raw = self._raw
        raw.formats["yolo"] = None
        table, has_names = self._class_table(label)
        keypoints = self._source.keypoints or self._class_names(label).keypoints
        rows = parse_yolo(decode(data, label).text, keypoints)
        for row in rows:
            if row.number in table:
                continue
            if has_names:
                message = (
                    f"class {row.number} is out of range: the {len(table)} classes are numbered "
                    f"{min(table)} to {max(table)}. Fix the label, or add the class to the names."
                )
                raise LabelError(message, row.line, "bad_class")
            for number in range(len(table), row.number + 1):
                table[number] = raw.class_number(str(number), number)
        raw.images[image] = RawImage(raw.images[image].path, label, normalised=True)
        for row in rows:
            raw.rows.add(row.box, row.polygons, line=row.line)
            raw.assign(image, table[row.number])
        with_extras = [row for row in rows if row.ignored]
        if with_extras:
            first = with_extras[0]
            raw.findings.add("extra_columns", f"ignored: {first.ignored}.", label, first.line)

    def _add_voc(self, image: int, label: str, data: bytes) -> None:
        raw = self._raw
        raw.formats["voc"] = None
        content = parse_voc(data, label)
        raw.guessed_names.add(label, content.guessed_encoding, (item.name for item in content.objects))
        raw.images[image] = RawImage(raw.images[image].path, label, content.size)
        for item in content.objects:
            raw.rows.add(item.box, difficult=item.difficult)
            raw.assign(image, raw.class_number(item.name, item.name))
