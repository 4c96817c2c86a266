"""Files that describe a YOLO dataset: a data.yaml, or Darknet's .data file."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mindyolo.data.datasets.discovery.folder_names import fold, split_named
from mindyolo.data.datasets.discovery.fs_snapshot import Tree
from mindyolo.data.datasets.discovery.resolve_images import path_parts
from mindyolo.data.datasets.formats.class_names import (
    MAX_CLASSES,
    USUAL_YAML,
    is_names_file,
    names_in_yaml,
    read_names_file,
    whole_number,
)
from mindyolo.errors import InputError
from mindyolo.io.text import MAX_YAML_BYTES, read_text, read_yaml

DESCRIPTOR_SUFFIXES = (".yaml", ".yml", ".data")


@dataclass(frozen=True)
class Descriptor:
    file: str
    base: str
    """Its `path` key."""
    entries: dict[str, list[str]]
    """The paths of each kind of split, as written."""
    subsets: list[str]
    """The lists that belong to no split, as CVAT writes for a subset with a name of its own."""
    names: tuple[str, ...]
    class_count: int
    keypoints: bool

    def _guesses(self, tree: Tree, entry: str) -> Iterator[tuple[str, list[str]]]:
        """Each place that an entry may mean, as a folder and the steps from it: as written, then as if moved."""
        here = os.path.dirname(self.file)
        base, entry = (os.path.expanduser(path.replace("\\", "/")) for path in (self.base, entry))
        if entry.startswith("../") and not base:  # Roboflow writes this for folders that lie beside the file
            yield here, path_parts(entry)[1:]
        written = os.path.join(base, entry)
        parts = path_parts(written)
        yield ("/" if os.path.isabs(written) else here), parts
        if base or Path(here).is_relative_to(os.getcwd()):
            yield os.getcwd(), parts
        for start in range(len(parts) - min(1, len(path_parts(entry))) + 1):
            yield here, parts[start:]
            if len(path_parts(base)) <= start < len(parts) and split_named(parts[start]):
                break  # `valid/images` must not shrink to `images`
        if not tree.structural_subfolders(here):
            yield os.path.dirname(here), parts  # the file has a folder of its own within the dataset

    def resolve(self, tree: Tree, entry: str) -> str:
        """The file or folder that an entry means; "" if there is none."""
        for folder, parts in self._guesses(tree, entry):
            if not parts:
                return folder
            if parent := tree.descend(folder, parts[:-1]):
                if os.path.isfile(os.path.join(parent, parts[-1])):
                    return os.path.join(parent, parts[-1])
                files = (name for name in tree.files(parent, ".txt", ".json") if fold(name) == fold(parts[-1]))
                if found := tree.child(parent, parts[-1]) or next((os.path.join(parent, name) for name in files), ""):
                    return found
        return ""


def _read_darknet(file: str) -> dict[str, Any]:
    lines = read_text(Path(file), MAX_YAML_BYTES).split("\n")
    pairs = (re.fullmatch(r"\s*(\w+)\s*=\s*(.*?)\s*(\s#.*)?", line) for line in lines)
    content = {match[1].lower(): match[2] for match in pairs if match}
    content["nc"] = content.pop("classes", None)
    content.pop("eval", None)  # a way of scoring, and no split
    # Darknet's paths start where it is run: in the file's folder, or above its `cfg` or `data`.
    here = os.path.dirname(file)
    parts = path_parts(content.pop("names", ""))
    places = [os.path.join(here, *parts[start:]) for start in range(len(parts))]
    if names := next(filter(os.path.isfile, [*places, os.path.join(os.path.dirname(here), *parts)]), ""):
        content["names"] = list(read_names_file(names))  # without them, names are looked for near the labels
    return content


def read_descriptor(file: str) -> Descriptor | None:
    """Read a data.yaml or .data file; None if it says nothing of a dataset."""
    content = _read_darknet(file) if file.lower().endswith(".data") else read_yaml(Path(file))
    if isinstance(content, str) and re.search(r"\b(train|val|names)(:\S|\uff1a)", content):
        raise InputError(f"{file}: each key needs an ASCII colon and then a space, as in `train: images/train`.")
    if not isinstance(content, dict):
        return None
    content = {str(key).strip().lower(): value for key, value in content.items()}
    entries: dict[str, list[str]] = {}
    for key, value in content.items():
        if key.isalpha() and split_named(key) and value not in (None, "", []):
            paths = value if isinstance(value, list) else [value]
            if not all(isinstance(path, str | int) and not isinstance(path, bool) for path in paths):
                if "names" not in content:
                    return None
                raise InputError(f"{file}: `{key}` must be a path or a list of paths.")
            if key == split_named(key) or split_named(key) not in entries:
                entries[split_named(key)] = [str(path).strip() for path in paths]
    if not entries and not content.get("names"):
        return None
    lists = {key: value for key, value in content.items() if isinstance(value, str) and not split_named(key)}
    subsets = [path for key, path in lists.items() if fold("".join(path_parts(path)[-1:])) == f"{key}.txt"]
    subsets = [path for path in subsets if not is_names_file(path_parts(path)[-1])]
    if len(subsets) == 1 and "train" not in entries:
        entries["train"] = subsets
        subsets = []
    count = whole_number(content.get("nc") or 0)
    if count is None or not 0 <= count <= MAX_CLASSES:
        raise InputError(f"{file}: the number of classes is {content['nc']!r}, which is not a count.")
    base = str(content.get("path") or "").strip()
    names = names_in_yaml(content, file)
    keypoints = bool(content.get("kpt_shape"))
    return Descriptor(file, base, entries, subsets, names, count, keypoints)


def find_descriptor(tree: Tree, folders: list[str]) -> Descriptor | None:
    """The descriptor nearest the top of `folders`, which run from the shallowest down."""
    found: list[Descriptor] = []
    for folder in folders:
        if found and folder.count(os.sep) > os.path.dirname(found[0].file).count(os.sep):
            break
        names = tree.files(folder, *DESCRIPTOR_SUFFIXES)
        usual = [name for name in names if fold(name) in USUAL_YAML]
        for name in usual or names:
            try:
                descriptor = read_descriptor(os.path.join(folder, name))
            except InputError:
                if usual or _speaks_of_names(os.path.join(folder, name)):
                    raise
                continue
            found += [descriptor] if descriptor else []
    found = [each for each in found if not each.file.lower().endswith(".data")] or found
    if len({repr((os.path.dirname(each.file), each.entries, each.names)) for each in found}) > 1:
        files = ", ".join(each.file for each in found[:4])
        raise InputError(f"{folders[0]} describes more than one dataset ({files}). Give the path of the one you mean.")
    return found[0] if found else None


def _speaks_of_names(file: str) -> bool:
    """Whether a file that cannot be parsed was meant as a descriptor, and is not some other tool's."""
    try:
        return bool(re.search(r"^names\s*[:=]", read_text(Path(file), MAX_YAML_BYTES), re.MULTILINE))
    except InputError:
        return False
