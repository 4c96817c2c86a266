"""Finds the images that a list or a COCO file names, even if the dataset has moved or came from Windows."""

import functools
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from mindyolo.data.datasets.discovery.folder_names import before_upload, fold, holds_labels, split_in, split_named, stem
from mindyolo.data.datasets.discovery.fs_snapshot import FileTree
from mindyolo.data.images import IMAGE_SUFFIXES
from mindyolo.io.text import MAX_TEXT_BYTES, read_text

_IMAGE_THEN_MORE = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))[\s,;].*", re.IGNORECASE)


def path_parts(path: str) -> list[str]:
    """The parts of a path in Linux or Windows spelling."""
    return [part for part in re.split(r"[\\/]", path) if part not in ("", ".")]


def file_name(path: str) -> str:
    """The last part of a path in Linux or Windows spelling; "" if it has none."""
    parts = path_parts(path)
    return parts[-1] if parts else ""


def list_entries(text: str) -> list[tuple[int, str]]:
    """The line number and image of each entry in a list. A label path or a comment after the image is cut off."""
    entries = []
    for number, line in enumerate(text.split("\n"), 1):
        entry = line.strip().strip('"')
        if not entry.lower().endswith(IMAGE_SUFFIXES):
            match = _IMAGE_THEN_MORE.fullmatch(entry)
            entry = match[1] if match else entry.partition(" #")[0].strip()
        if entry and not entry.startswith("#"):
            entries.append((number, entry))
    return entries


def dataset_folder(file: str) -> str:
    """The folder of a list or JSON file, or the one above if that is `annotations` or `ImageSets/Main`."""
    folder = os.path.dirname(file)
    for above in (folder, os.path.dirname(folder)):
        if fold(os.path.basename(above)) == "imagesets" or holds_labels(os.path.basename(above)):
            return os.path.dirname(above)
    return folder


def _resolve_name_collisions(entries: Sequence[str], located: list[tuple[str, bool]]) -> list[tuple[str, bool]]:
    """Where `x/a.jpg` and `y/a.jpg` both led to one file, it stays only with the entry that its path ends in."""
    uses = Counter(path for path, found in located if found)
    entries_by_file: dict[str, set[str]] = {}
    for entry, (path, _) in zip(entries, located, strict=True):
        if uses[path] > 1:
            entries_by_file.setdefault(path, set()).add("/".join(path_parts(entry)))
    resolved = list(located)
    for position, (path, _) in enumerate(located):
        colliding = entries_by_file.get(path, set())
        if len(colliding) < 2:
            continue
        name = "/".join(path_parts(entries[position]))
        fitting = [other for other in colliding if path.endswith(f"/{other}")]
        if name != max(fitting, key=len, default=""):
            resolved[position] = (os.path.join(os.path.dirname(path), name), False)
    return resolved


class ImageLocator:
    """Looks for the images that `file` names. A folder that is named for another split is only a last resort."""

    def __init__(
        self, tree: FileTree, file: str, root: str, kind: str, image_folder: str = "", folder_kind: str = ""
    ) -> None:
        """`folder_kind` is the split whose folders to search, if that is not the file's own."""
        self._tree = tree
        self._file = file
        self._root = root
        self._image_folder = image_folder
        self._kind = split_in(stem(os.path.basename(file))) or split_named(Path(file).parent.name) or kind
        self._folder_kind = folder_kind or self._kind
        self._lookups: dict[str, tuple[set[str], dict[str, str]]] = {}

    @functools.cached_property
    def _bases(self) -> list[str]:
        """The folders that an entry may start from, the likeliest first."""
        if self._image_folder:
            return [self._image_folder]
        own_name = stem(os.path.basename(self._file)).removeprefix("instances_")
        tops = list(dict.fromkeys([os.path.dirname(self._file), dataset_folder(self._file), self._root]))
        below = []
        level = tops
        for _ in range(3):
            level = [subfolder for top in level for subfolder in self._image_subfolders(top, own_name)]
            below += level

        def rank(path: str) -> tuple[bool, bool]:
            named_for_a_split = any(map(split_named, Path(path).parts[-2:]))
            return Path(path).name != own_name, not named_for_a_split

        below.sort(key=rank)
        return list(dict.fromkeys([tops[0], *below, *tops]))

    def _image_subfolders(self, folder: str, own_name: str) -> Iterator[str]:
        """The subfolders that may hold this split's images."""
        for subfolder in [self._tree.child(folder, own_name), *self._tree.structural_subfolders(folder)]:
            name = os.path.basename(subfolder)
            if subfolder and split_named(name) in ("", self._folder_kind) and not holds_labels(name):
                yield os.path.normpath(os.path.join(folder, subfolder))

    def _folders(self, prefix: str) -> Iterator[str]:
        """Where entries that start with `prefix` may be: as written, then with more and more of its start cut off."""
        tree = self._tree
        parts = path_parts(prefix)
        if prefix.startswith("/"):
            yield tree.child("/", prefix)
        elif parts and not self._image_folder:
            yield from (tree.follow(str(above), parts) for above in Path(self._file).parents[:3])
        for start in range(len(parts) + 1):
            yield from (tree.follow(base, parts[start:]) for base in self._bases)
        if not self._image_folder:
            if parts:
                yield tree.follow(tree.working_folder(), parts)
            top = dataset_folder(self._file)
            others = [name for name in tree.subfolders(top) if split_in(name) in ("", self._folder_kind)]
            yield from (tree.follow(top, [name, *parts]) for name in others)

    def _match(self, folder: str, names: list[str]) -> list[str]:
        """For each name, the image in `folder` that it means, or ""."""
        if folder not in self._lookups:
            self._lookups[folder] = (set(self._tree.images(folder)), {})
        exact, loose = self._lookups[folder]
        if not exact:
            return [""] * len(names)
        if exact.issuperset(names):
            return names
        if not loose:
            for spell in (stem, lambda name: fold(stem(name)), fold):
                loose.update({spell(name): name for name in reversed(self._tree.images(folder))})

        def match(name: str) -> str:
            if name in exact:
                return name
            converted = fold(stem(name)) if name.lower().endswith(IMAGE_SUFFIXES) else ""  # a.png is now a.jpg
            spellings = (name, fold(name), fold(unquote(name)), converted, fold(before_upload(name)))
            return next((loose[key] for key in spellings if key in loose), "")

        return [match(name) for name in names]

    def _locate(self, entries: Sequence[str]) -> list[tuple[str, bool]]:
        """Entries with the same folder part are taken from one folder, the one that has most of them.

        So a missing image is not replaced by another image of the same name.
        """
        groups: dict[str, tuple[list[int], list[str]]] = {}
        for position, entry in enumerate(entries):
            prefix, slash, name = entry.replace("\\", "/").rpartition("/")
            positions, names = groups.setdefault(prefix + slash, ([], []))
            positions.append(position)
            names.append(name)
        located = [("", False)] * len(entries)
        for prefix, (positions, names) in groups.items():
            best = os.path.normpath(os.path.join(self._bases[0], prefix))
            matches = [""] * len(names)
            for folder in filter(None, self._folders(prefix)):
                found = self._match(folder, names)
                if found.count("") < matches.count(""):
                    best = folder
                    matches = found
                as_written = path_parts(prefix) and folder == best and self._tree.images(folder)
                most_are_found = 2 * matches.count("") < len(names)
                if as_written or most_are_found:
                    break
            for position, name, match in zip(positions, names, matches, strict=True):
                located[position] = (f"{best}/{match or name}", bool(match))
        return located

    def _has_own_folder(self) -> bool:
        top = dataset_folder(self._file)
        return any(split_named(os.path.basename(base)) == self._kind for base in self._bases if base != top)

    def _are_named_for_training(self, entries: Sequence[str]) -> bool:
        """Whether a training file beside this one has these names too, so that they mean other images here."""
        folder, name = os.path.split(self._file)
        words: set[str] = set()
        for other in self._tree.files(folder, os.path.splitext(name)[1].lower()):
            if split_in(stem(other)) == "train" and "val" not in fold(other):
                text = self._tree.read(os.path.join(folder, other), MAX_TEXT_BYTES).text
                words.update(map(stem, re.findall(r'[^\n\t",;/\\]+', text)))
        return 10 * sum(stem(file_name(entry)) in words for entry in entries) > len(entries)

    def locate(self, entries: Sequence[str]) -> list[tuple[str, bool]]:
        """For each entry, its image and True, or where it was expected and False.

        A split with no folder of its own may be a part of the training folder, as KITTI's validation split is.
        """
        located = self._locate(entries)
        if self._kind not in ("val", "test") or self._image_folder or any(found for _, found in located):
            return located
        in_training = ImageLocator(self._tree, self._file, self._root, self._kind, folder_kind="train")
        borrowed = in_training._locate(entries)
        if not any(found for _, found in borrowed) or self._has_own_folder() or self._are_named_for_training(entries):
            return located
        return borrowed

    def locate_distinct(self, entries: Sequence[str]) -> list[tuple[str, bool]]:
        """As `locate`, for entries that carry labels, which must not go to a namesake."""
        return _resolve_name_collisions(entries, self.locate(entries))


def listed_images(tree: FileTree, list_file: str, root: str, kind: str) -> list[tuple[int, str, bool]]:
    """For each entry of a list file: its line, its image's path, and whether that exists."""
    tree.watch(list_file)
    entries = list_entries(read_text(Path(list_file), given=tree.encoding))
    located = ImageLocator(tree, list_file, root, kind).locate([entry for _, entry in entries])
    return [(line, path, found) for (line, _), (path, found) in zip(entries, located, strict=True)]
