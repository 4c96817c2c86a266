"""Files that describe a YOLO dataset: a data.yaml, or Darknet's .data file."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mindyolo.data.datasets.discovery.folder_names import fold, split_named
from mindyolo.data.datasets.discovery.fs_snapshot import FileTree
from mindyolo.data.datasets.discovery.resolve_images import file_name, path_parts
from mindyolo.data.datasets.formats.class_names import (
    MAX_CLASSES,
    USUAL_YAML,
    ClassNames,
    is_names_file,
    names_in_yaml,
    read_names_file,
    whole_number,
)
from mindyolo.errors import InputError
from mindyolo.io.text import MAX_YAML_BYTES, parse_yaml, read_decoded

DESCRIPTOR_SUFFIXES = (".yaml", ".yml", ".data")


@dataclass(frozen=True)
class DataYaml:
    """What a data.yaml or .data file says."""

    file: str
    base: str
    """Its `path` key."""
    entries: dict[str, list[str]]
    """The paths of each kind of split, as written."""
    subsets: list[str]
    """The lists that belong to no split, as CVAT writes for a subset with a name of its own."""
    class_names: ClassNames
    class_count: int

    def _candidates(self, tree: FileTree, entry: str) -> Iterator[tuple[str, list[str]]]:
        """Each place that an entry may mean, as a folder and the path parts below it: as written, then as if moved."""
        here = os.path.dirname(self.file)
        base = os.path.expanduser(self.base.replace("\\", "/"))
        entry = os.path.expanduser(entry.replace("\\", "/"))
        if entry.startswith("../") and not base:  # Roboflow writes this for folders that are beside the file
            yield here, path_parts(entry)[1:]
        written = os.path.join(base, entry)
        parts = path_parts(written)
        start_folder = "/" if os.path.isabs(written) else here
        yield start_folder, parts
        if base or Path(here).is_relative_to(os.getcwd()):
            yield os.getcwd(), parts
        parts_to_keep = 1 if path_parts(entry) else 0
        for start in range(len(parts) - parts_to_keep + 1):
            yield here, parts[start:]
            if len(path_parts(base)) <= start < len(parts) and split_named(parts[start]):
                break  # `valid/images` must not shrink to `images`
        if not tree.structural_subfolders(here):
            yield os.path.dirname(here), parts  # the file has a folder of its own within the dataset

    def resolve(self, tree: FileTree, entry: str) -> str:
        """The file or folder that an entry means; "" if there is none."""
        for folder, parts in self._candidates(tree, entry):
            if not parts:
                return folder
            parent = tree.follow(folder, parts[:-1])
            found = _find_in(tree, parent, parts[-1]) if parent else ""
            if found:
                return found
        return ""


def _find_in(tree: FileTree, folder: str, name: str) -> str:
    """The file or subfolder of this name. A subfolder, list or JSON file may be in another letter case."""
    path = os.path.join(folder, name)
    if os.path.isfile(path):
        return path
    if subfolder := tree.child(folder, name):
        return subfolder
    for other in tree.files(folder, ".txt", ".json"):
        if fold(other) == fold(name):
            return os.path.join(folder, other)
    return ""


def _parse_darknet(tree: FileTree, text: str, file: str) -> dict[str, Any]:
    """The content of a .data file, under the keys of a data.yaml."""
    content: dict[str, Any] = {}
    for line in text.split("\n"):
        if match := re.fullmatch(r"\s*(\w+)\s*=\s*(.*?)\s*(\s#.*)?", line):
            content[match[1].lower()] = match[2]
    content["nc"] = content.pop("classes", None)
    content.pop("eval", None)  # this names a metric, not a split

    # Darknet's paths start where it is run: in the file's folder, or above its `cfg` or `data`.
    here = os.path.dirname(file)
    parts = path_parts(content.pop("names", ""))
    candidates = [os.path.join(here, *parts[start:]) for start in range(len(parts))]
    candidates.append(os.path.join(os.path.dirname(here), *parts))
    names_file = next(filter(os.path.isfile, candidates), "")
    if names_file:  # without it, names are looked for near the labels
        class_names = read_names_file(tree, names_file)
        content["names"] = class_names if class_names.names else None
    return content


def _split_entries(content: dict[str, Any], file: str) -> dict[str, list[str]] | None:
    """The paths of each kind of split; None if the file is another tool's config that has a `train` key too."""
    entries: dict[str, list[str]] = {}
    for key, value in content.items():
        kind = split_named(key)
        if not key.isalpha() or not kind or value in (None, "", []):
            continue
        paths = value if isinstance(value, list) else [value]
        if not all(isinstance(path, str | int) and not isinstance(path, bool) for path in paths):
            if "names" not in content:
                return None
            raise InputError(f"{file}: `{key}` must be a path or a list of paths.")
        if key == kind or kind not in entries:
            entries[kind] = [str(path).strip() for path in paths]
    return entries


def _subset_lists(content: dict[str, Any]) -> list[str]:
    """The values of entries such as `default: default.txt`."""
    subsets = []
    for key, value in content.items():
        if isinstance(value, str) and not split_named(key):
            name = file_name(value)
            if fold(name) == f"{key}.txt" and not is_names_file(name):
                subsets.append(value)
    return subsets


def read_data_yaml(tree: FileTree, file: str) -> DataYaml | None:
    """Read a data.yaml or .data file; None if it does not describe a dataset."""
    text, guessed_encoding = tree.read(file, MAX_YAML_BYTES)
    content = _parse_darknet(tree, text, file) if file.lower().endswith(".data") else parse_yaml(text, file)
    if isinstance(content, str) and re.search(r"\b(train|val|names)(:\S|\uff1a)", content):
        raise InputError(f"{file}: each key needs an ASCII colon and then a space, as in `train: images/train`.")
    if not isinstance(content, dict):
        return None
    content = {str(key).strip().lower(): value for key, value in content.items()}
    entries = _split_entries(content, file)
    if entries is None or not (entries or content.get("names")):
        return None
    subsets = _subset_lists(content)
    if len(subsets) == 1 and "train" not in entries:
        entries["train"] = subsets
        subsets = []
    count = whole_number(content.get("nc") or 0)
    if count is None or not 0 <= count <= MAX_CLASSES:
        raise InputError(f"{file}: the number of classes is {content['nc']!r}, which is not a count.")
    base = str(content.get("path") or "").strip()
    class_names = names_in_yaml(tree, content, file, guessed_encoding)
    return DataYaml(file, base, entries, subsets, class_names, count)


def find_data_yaml(tree: FileTree, folders: list[str]) -> DataYaml | None:
    """The data.yaml or .data file nearest the top of `folders`, which are ordered by depth."""
    found: list[DataYaml] = []
    for folder in folders:
        if found and folder.count(os.sep) > os.path.dirname(found[0].file).count(os.sep):
            break
        names = tree.files(folder, *DESCRIPTOR_SUFFIXES)
        usual = [name for name in names if fold(name) in USUAL_YAML]
        for name in usual or names:
            file = os.path.join(folder, name)
            try:
                data_yaml = read_data_yaml(tree, file)
            except InputError:
                if usual or _has_names_key(file):
                    raise
                continue
            if data_yaml:
                found.append(data_yaml)
    yaml_files = [each for each in found if not each.file.lower().endswith(".data")]
    found = yaml_files or found
    datasets = {repr((os.path.dirname(each.file), each.entries, each.class_names.names)) for each in found}
    if len(datasets) > 1:
        files = ", ".join(each.file for each in found[:4])
        raise InputError(f"{folders[0]} describes more than one dataset ({files}). Give the path of the one you mean.")
    return found[0] if found else None


def _has_names_key(file: str) -> bool:
    """Whether a file that cannot be parsed was meant as a data.yaml, and is not some other tool's config."""
    try:
        text = read_decoded(file, MAX_YAML_BYTES).text
    except InputError:
        return False
    return bool(re.search(r"^names\s*[:=]", text, re.MULTILINE))
