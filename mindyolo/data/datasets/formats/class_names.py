"""Class names for YOLO labels, from a data.yaml or a file with a name on each line."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mindyolo.data.datasets.discovery.folder_names import fold, is_structural
from mindyolo.data.datasets.discovery.fs_snapshot import Tree
from mindyolo.errors import InputError
from mindyolo.io.text import read_text, read_yaml

MAX_CLASSES = 100_000
USUAL_YAML = ("data.yaml", "dataset.yaml", "data.yml", "dataset.yml")

_NAMES_FILES = ("classes.txt", "class_names.txt", "names.txt", "label_list.txt", "labels.txt", "_darknet.labels")


class ClassNames(NamedTuple):
    """What is needed to read some YOLO labels: their class names, and whether long rows end in keypoints."""

    names: tuple[str, ...] = ()
    keypoints: bool = False


def clean_name(name: object) -> str:
    """A class name in one Unicode form, with single plain spaces within it and none around it."""
    return " ".join(unicodedata.normalize("NFC", str(name)).replace("\0", "").split())


def is_names_file(name: str) -> bool:
    return fold(name) in _NAMES_FILES or name.lower().endswith(".names")


def read_names_file(path: str) -> tuple[str, ...]:
    """The names in a file with one on each line, with or without its number before it."""
    lines = [clean_name(line) for line in read_text(Path(path), 16 << 20).split("\n")]
    lines = [line for line in lines if line and not re.match(r"#(\s|$)", line)]
    numbered = [re.fullmatch(rf"{number}(?::\s*|\s+)(\S.*)", line) for number, line in enumerate(lines)]
    return tuple(match[1] for match in numbered if match) if all(numbered) else tuple(lines)


def has_gap(path: str) -> bool:
    """Whether a blank line stands between some of a file's names, but not between all."""
    text = read_text(Path(path), 16 << 20).strip()
    return bool(re.search(r"\n[ \t]*\n", text) and re.search(r"\S[ \t]*\n[ \t]*\S", text))


def whole_number(value: Any) -> int | None:
    """The value of 3, 3.0 or "3"; None for anything else."""
    try:
        return int(float(value)) if float(value).is_integer() and not isinstance(value, bool) else None
    except (TypeError, ValueError, OverflowError):
        return None


def check_commas(names: Iterable[str], where: str, count_key: str) -> None:
    """A full-width comma typed between two names joins them, which would shift every later class."""
    for name in names:
        if re.search("[\uff0c\u3001]", name):
            raise InputError(
                f"{where}: the name '{name}' has a full-width comma. Separate names with an ASCII one or, "
                f"if this is one class, state the number of classes as {count_key}."
            )


def names_in_yaml(content: dict[Any, Any], path: str) -> tuple[str, ...]:
    """The names that a data.yaml gives, by class number; "" where a number has none."""
    given = content.get("names") or []
    if isinstance(given, str):
        beside = os.path.join(os.path.dirname(path), os.path.basename(given.replace("\\", "/")))
        given = list(read_names_file(beside)) if os.path.isfile(beside) else given
    if isinstance(given, list):
        given = dict(enumerate(given))
    if not isinstance(given, dict) or not all(isinstance(name, str) and name.strip() for name in given.values()):
        raise InputError(f"{path}: `names` must give a name for each class, as in `names: [cat, dog]`.")
    by_number = {}
    for key, name in given.items():
        number = whole_number(key)
        if number is None or not 0 <= number < MAX_CLASSES:
            raise InputError(f"{path}: the key {key!r} in `names` is not a class number. Write `0: cat`.")
        by_number[number] = clean_name(name)
    if content.get("nc") is None:
        check_commas(by_number.values(), path, "`nc`")
    elif by_number and whole_number(content["nc"]) != len(by_number):
        raise InputError(
            f"{path}: `nc` is {content['nc']}, but `names` has {len(by_number)}. "
            "Look for a missing or full-width comma, or remove `nc`."
        )
    return tuple(by_number.get(number, "") for number in range(max(by_number, default=-1) + 1))


def _legend_in_folder(tree: Tree, folder: str) -> ClassNames:
    found: dict[str, tuple[str, ...]] = {}
    for name in tree.files(folder, *USUAL_YAML):
        if fold(name) in USUAL_YAML:
            path = os.path.join(folder, name)
            tree.watch(path)
            content = read_yaml(Path(path))
            if isinstance(content, dict) and (names := names_in_yaml(content, path)):
                return ClassNames(names, bool(content.get("kpt_shape")))
    for name in filter(is_names_file, tree.files(folder, ".names", *_NAMES_FILES)):
        tree.watch(os.path.join(folder, name))
        if names := read_names_file(os.path.join(folder, name)):
            found[name] = names
    if len(set(found.values())) > 1:
        raise InputError(f"{folder}: {' and '.join(found)} give different class names. Keep the one that is right.")
    return ClassNames(next(iter(found.values()), ()))


def nearest_legend(tree: Tree, label_folder: str, root: str) -> ClassNames:
    """The names that lie with some labels or in a folder above them, as far up as the dataset reaches."""
    folder = label_folder
    while not (legend := _legend_in_folder(tree, folder)).names:
        name = os.path.basename(folder)
        if not folder.startswith(root + os.sep) and (not is_structural(name) or fold(name) == "data"):
            break
        folder = os.path.dirname(folder)
    return legend


def classes_file(tree: Tree, folder: str) -> str:
    """The classes.txt that labelImg saves among the labels of a folder; "" if there is none."""
    names = (name for name in tree.files(folder, "classes.txt") if fold(name) == "classes.txt")
    return next((os.path.join(folder, name) for name in names), "")


def only_classes_file(tree: Tree, folders: Iterable[str]) -> str:
    """A classes.txt of these folders, if all of them that have one agree."""
    files = [file for folder in folders if (file := classes_file(tree, folder))]
    return files[0] if len(files) == 1 or len(set(map(read_names_file, files))) == 1 else ""
