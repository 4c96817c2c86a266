"""Gives YOLO's class numbers their names, from the data.yaml or the names file nearest to each label folder."""

import os

from mindyolo.data.datasets.discovery.fs_snapshot import FileTree
from mindyolo.data.datasets.formats.class_names import (
    ClassNames,
    classes_file,
    has_blank_line,
    nearest_class_names,
    read_names_file,
)
from mindyolo.data.datasets.raw_annotations import RawAnnotations
from mindyolo.data.datasets.sources import ImageSource


class YoloClasses:
    def __init__(self, tree: FileTree, source: ImageSource, raw: RawAnnotations) -> None:
        self._tree = tree
        self._source = source
        self._raw = raw
        self._class_names_by_folder: dict[str, ClassNames] = {}
        self._class_tables: dict[tuple[str, ...], dict[int, int]] = {}

    def names_of(self, label: str) -> ClassNames:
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
                self._compare_order(file, read_names_file(tree, file).names, source.names)
            return ClassNames(source.names)
        class_names = nearest_class_names(tree, folder, source.root)
        file = classes_file(tree, folder)
        if file and has_blank_line(tree, file):
            message = "its blank lines take no class number. If the labels count them, put a name on each."
            findings.add("odd_class", message, file)
        if class_names.names or not source.classes_file:
            return class_names
        findings.add("odd_class", f"these labels have no classes.txt, so {source.classes_file} names them.", folder)
        return read_names_file(tree, source.classes_file)

    def _compare_order(self, file: str, own: tuple[str, ...], used: tuple[str, ...]) -> None:
        for number, name in enumerate(own):
            if name in used and name not in used[number : number + 1]:
                message = (
                    f"'{name}' is class {number} here, but {used.index(name)} in the `names` that are used. "
                    "If the labels were made with this file, put `names` in its order."
                )
                self._raw.findings.add("odd_class", message, file)
                return

    def table_of(self, label: str) -> tuple[dict[int, int], bool]:
        """The class in `raw.names` for each YOLO number, and whether other numbers are errors."""
        raw = self._raw
        names = self.names_of(label).names or self._source.fallback_names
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
