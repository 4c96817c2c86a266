"""Read images that each have a label file of their own, YOLO text or VOC XML, into a draft."""

import os

from mindyolo.data.datasets.discovery.folder_names import fold, stem
from mindyolo.data.datasets.discovery.fs_snapshot import Tree, map_files
from mindyolo.data.datasets.discovery.resolve_images import listed_images, path_parts
from mindyolo.data.datasets.discovery.resolve_labels import TEXT, XML, Pairing
from mindyolo.data.datasets.formats.class_names import (
    ClassNames,
    classes_file,
    has_gap,
    nearest_legend,
    read_names_file,
)
from mindyolo.data.datasets.formats.voc import parse_voc
from mindyolo.data.datasets.formats.yolo import parse_yolo
from mindyolo.data.datasets.problems import LabelError
from mindyolo.data.datasets.raw_annotations import DraftImage, RawAnnotations
from mindyolo.data.datasets.sources import ImageSource
from mindyolo.errors import InputError
from mindyolo.io.text import decode, read_bytes

MAX_LABEL_BYTES = 64 << 20

_UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".ppm", ".pgm", ".pfm")


class SidecarReader:
    """Reads one source. A bad label file is recorded and the rest are still read, so that a check lists them all."""

    def __init__(self, tree: Tree, source: ImageSource, draft: RawAnnotations) -> None:
        self._tree = tree
        self._source = source
        self._draft = draft
        self._pairings: dict[str, Pairing] = {}
        self._legends: dict[str, ClassNames] = {}
        self._tables: dict[tuple[str, ...], dict[int, int]] = {}

    def read(self) -> None:
        draft = self._draft
        first = len(self._draft.images)
        self._add_images()
        labels = {
            number: self._label_of(draft.images[number].path)
            for number in range(first, len(draft.images))
            if draft.images[number].found
        }
        self._adopt_orphans(labels)
        owners: dict[str, str] = {}
        contents = map_files(self._load, list(labels.values()), "Reading labels")
        for (number, label), data in zip(labels.items(), contents, strict=True):
            path = draft.images[number].path
            if not label:
                draft.findings.add("no_label", "it has no label file, so it counts as background.", path)
                continue
            if owners.setdefault(label, path) != path:
                draft.findings.add("shared_label", f"its boxes go to both {owners[label]} and {path}.", label)
            try:
                if isinstance(data, InputError):
                    raise data
                (self._add_voc if label.lower().endswith(XML) else self._add_yolo)(number, label, data)
            except LabelError as error:
                draft.findings.add(error.kind, str(error), label, error.line)
            except InputError as error:
                self._tree.note_failure(error)
                draft.findings.add("bad_label", str(error), label)

    def _add_images(self) -> None:
        tree = self._tree
        source = self._source
        entries = [(0, f"{folder}/{name}", True) for folder in source.folders for name in tree.images(folder)]
        entries += [(0, path, True) for folder in source.folders for path in self._unsupported_images(folder)]
        entries += [(0, path, True) for path in source.files]
        if source.list_file:
            entries += listed_images(tree, source.list_file, source.root, source.kind)
        if source.without:
            left_out = {path for _, path, _ in listed_images(tree, source.without, source.root, source.kind)}
            entries = [entry for entry in entries if entry[1] not in left_out]
        for line, path, found in entries:
            if not self._draft.is_repeat(path, source.list_file, line):
                self._draft.add_image(DraftImage(path, found=found))
                if not found:
                    self._draft.findings.add("missing_image", f"there is no image {path}.", source.list_file, line)

    def _unsupported_images(self, folder: str) -> list[str]:
        """Labelled images of a format that cannot be read, with no converted copy. They count as unreadable."""
        names = self._tree.files(folder, *_UNSUPPORTED_SUFFIXES)
        converted = set(map(stem, self._tree.images(folder))) if names else set()
        return [
            f"{folder}/{name}" for name in names if stem(name) not in converted and self._pairing(folder).labels(name)
        ]

    def _pairing(self, folder: str) -> Pairing:
        if folder not in self._pairings:
            self._pairings[folder] = Pairing(self._tree, folder, self._source.label_folder)
        return self._pairings[folder]

    def _label_of(self, image: str) -> str:
        folder, _, name = image.rpartition("/")
        labels = self._pairing(folder).labels(name)
        if len(labels) < 2:
            return labels.get(TEXT) or labels.get(XML, "")
        # Text that has class names with it is a finished conversion; without them, the XML says more.
        label = labels[TEXT if self._legend(labels[TEXT]).names else XML]
        self._draft.findings.add("two_labels", f"it has a YOLO and a VOC label; {label} is used.", image)
        return label

    def _adopt_orphans(self, labels: dict[int, str]) -> None:
        """Give an unlabelled image the XML whose <filename> names it, and report the labels that fit no image."""
        images = self._draft.images
        used = set(labels.values())
        bare = {fold(images[number].path): number for number, label in labels.items() if not label}
        for folder, pairing in self._pairings.items():
            for orphan in pairing.unmatched(used):
                used.add(orphan)
                number = bare.pop(fold(f"{folder}/{self._image_named_in(orphan)}"), None) if bare else None
                if number is not None:
                    labels[number] = orphan
                elif folder in self._source.folders:
                    self._draft.findings.add("orphan_label", f"no image in {folder} has this name.", orphan)

    def _image_named_in(self, label: str) -> str:
        data = self._load(label) if label.lower().endswith(XML) else b""
        try:
            return "".join(path_parts(parse_voc(data, label).image_name)[-1:]) if isinstance(data, bytes) else ""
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

    def _legend(self, label: str) -> ClassNames:
        folder = label.rpartition("/")[0]
        if folder not in self._legends:
            self._legends[folder] = ClassNames()  # so that a bad names file is reported once
            self._legends[folder] = self._find_legend(folder)
        return self._legends[folder]

    def _find_legend(self, folder: str) -> ClassNames:
        tree = self._tree
        source = self._source
        findings = self._draft.findings
        if source.names:
            if file := classes_file(tree, folder):
                tree.watch(file)
                self._compare_order(file, read_names_file(file), source.names)
            return ClassNames(source.names)
        legend = nearest_legend(tree, folder, source.root)
        if (file := classes_file(tree, folder)) and has_gap(file):
            message = "its blank lines take no class number. If the labels count them, put a name on each."
            findings.add("odd_class", message, file)
        if legend.names or not source.classes_file:
            return legend
        tree.watch(source.classes_file)
        findings.add("odd_class", f"these labels have no classes.txt, so {source.classes_file} names them.", folder)
        return ClassNames(read_names_file(source.classes_file))

    def _compare_order(self, file: str, own: tuple[str, ...], used: tuple[str, ...]) -> None:
        for number, name in enumerate(own):
            if name in used and name not in used[number : number + 1]:
                message = (
                    f"'{name}' is class {number} here, but {used.index(name)} in the `names` that are used. "
                    "If the labels were made with this file, put `names` in its order."
                )
                self._draft.findings.add("odd_class", message, file)
                return

    def _table(self, label: str) -> tuple[dict[int, int], bool]:
        """The draft's class for each YOLO number, and whether those are all that are allowed."""
        draft = self._draft
        names = self._legend(label).names or self._source.spare_names
        if names not in self._tables:
            self._tables[names] = {at: draft.class_number(name, at) for at, name in enumerate(names) if name}
            if len(set(self._tables[names].values())) < len(self._tables[names]):
                twice = next(name for at, name in enumerate(names) if name and name in names[:at])
                message = f"two class numbers are both named '{twice}', so they are one class."
                draft.findings.add("odd_class", message, os.path.dirname(label))
            if () in self._tables and len(self._tables) > 1:
                message = "some label folders have class names and others none, so their classes are kept apart. "
                draft.findings.add("odd_class", f"{message}Give each folder a classes.txt.", self._source.root)
            draft.naming = "listed" if names else "numbered"
        return self._tables[names], bool(names)

    def _add_yolo(self, number: int, label: str, data: bytes) -> None:
        draft = self._draft
        draft.formats["yolo"] = None
        table, closed = self._table(label)
        rows = parse_yolo(decode(data, label)[0], self._source.keypoints or self._legend(label).keypoints)
        for row in rows:
            if row.number not in table:
                if closed:
                    message = f"class {row.number} is out of range: the {len(table)} classes are numbered "
                    message += f"{min(table)} to {max(table)}. Mend the label, or add the class to the names."
                    raise LabelError(message, row.line, "bad_class")
                table.update({at: draft.class_number(str(at), at) for at in range(len(table), row.number + 1)})
        draft.images[number] = DraftImage(draft.images[number].path, label, normalised=True)
        for row in rows:
            draft.rows.add(row.box, row.outlines, line=row.line)
            draft.assign(number, table[row.number])
        if extra := next((row for row in rows if row.ignored), None):
            draft.findings.add("extra_columns", f"ignored: {extra.ignored}.", label, extra.line)

    def _add_voc(self, number: int, label: str, data: bytes) -> None:
        draft = self._draft
        draft.formats["voc"] = None
        content = parse_voc(data, label)
        if content.guessed_encoding:
            draft.findings.add("encoding", f"it is not UTF-8, and was read as {content.guessed_encoding}.", label)
        draft.images[number] = DraftImage(draft.images[number].path, label, content.size)
        for item in content.objects:
            draft.rows.add(item.box, difficult=item.difficult)
            draft.assign(number, draft.class_number(item.name, item.name))
