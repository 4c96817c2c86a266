"""Lists folders and records what was seen, so that a cached index can tell when the files have changed."""

import functools
import hashlib
import itertools
import json
import logging
import os
import resource
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numpy as np

from mindyolo.data.datasets.discovery.folder_names import fold, is_structural, split_named
from mindyolo.data.images import IMAGE_SUFFIXES
from mindyolo.errors import InputError
from mindyolo.io.text import Decoded, read_decoded

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Any])

_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "$recycle.bin", "@eadir", "lost+found", "system volume information"}
_BLOCK = 2048  # files whose results are held in memory at once
_TASK = 16  # files
_THREADS = 16
_MAX_LINKS_TO_ONE_FOLDER = 8
_PROGRESS_SECONDS = 10


def _try_a_few(work: Callable[[Item], Result], items: Sequence[Item]) -> tuple[list[Result], bool]:
    """The results, and whether the time went into waiting for the disk, and not into computing or a busy CPU."""
    started = time.monotonic()
    cpu_before = time.thread_time()
    waits_before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    results = [work(item) for item in items]
    waits = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - waits_before
    mostly_idle = time.monotonic() - started > 2 * (time.thread_time() - cpu_before)
    return results, mostly_idle and 2 * waits > len(items)


def map_files(work: Callable[[Item], Result], items: Sequence[Item], description: str) -> Iterator[Result]:
    """Yield `work(item)` in order, and log the progress when it takes long.

    Threads hide the latency of a network disk. On a local disk they only compete for the GIL, and double the time.
    """

    def run_task(task: Sequence[Item]) -> list[Result]:
        return [work(item) for item in task]

    reported = time.monotonic()
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(items), _BLOCK):
            block = items[start : start + _BLOCK]
            results, disk_is_slow = _try_a_few(work, block[:_TASK])
            yield from results
            tasks = [block[offset : offset + _TASK] for offset in range(_TASK, len(block), _TASK)]
            for results in pool.map(run_task, tasks) if disk_is_slow else map(run_task, tasks):
                yield from results
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                logger.info("%s: %s of %s", description, f"{start + len(block):,}", f"{len(items):,}")
                reported = time.monotonic()


def file_stamp(path: str | bytes) -> tuple[int, int, int]:
    """A file's size and times. The change time moves with any edit, even one that restores the modification time."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return -1, 0, 0
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(answer: str | list[str]) -> str:
    text = answer if isinstance(answer, str) else "/".join(answer)
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _recorded(method: Method) -> Method:
    """Cache a method's answer, and record it for the snapshot. Cached indexes store the method's name."""

    @functools.wraps(method)
    def ask(tree: "FileTree", *arguments: str) -> Any:
        key = (method.__name__, *arguments)
        if key not in tree.answers:
            tree.answers[key] = method(tree, *arguments)
        return tree.answers[key]

    return cast(Method, ask)


class FileTree:
    """Sorted folder listings without hidden and system files, and look-ups that ignore letter case."""

    def __init__(self, encoding: str = "") -> None:
        self.encoding = encoding
        """Of the text files that are not Unicode; "" to guess it."""
        self.answers: dict[tuple[str, ...], Any] = {}
        self.reliable = True
        """False after a read error that may be temporary, so that nothing read through this view is reused."""
        self._stamps: dict[str, tuple[int, int, int]] = {}
        self._listings: dict[str, tuple[dict[str, list[str]], list[str]]] = {}

    def _list(self, folder: str) -> tuple[dict[str, list[str]], list[str]]:
        """A folder's files by their last suffix, and its subfolders."""
        if folder not in self._listings:
            files: defaultdict[str, list[str]] = defaultdict(list)
            folders = []
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        name = entry.name
                        if name[0] == ".":
                            continue
                        if entry.is_file(follow_symlinks=False) or os.path.isfile(entry) or not os.path.exists(entry):
                            files[name.rpartition(".")[2].lower()].append(name)  # a dead link is reported later
                        elif entry.is_dir():
                            folders.append(name)
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                if is_structural(os.path.basename(folder)) or not isinstance(error, PermissionError):
                    raise InputError(f"The folder {folder} cannot be read: {error.strerror}.") from error
                logger.warning("The folder %s is skipped: %s.", folder, error.strerror)
            subfolders = sorted(name for name in folders if fold(name) not in _SYSTEM_FOLDERS)
            self._listings[folder] = (files, subfolders)
        return self._listings[folder]

    @_recorded
    def files(self, folder: str, *suffixes: str) -> list[str]:
        """The names of a folder's files that end in one of the lower-case `suffixes`."""
        found = []
        for extension, names in self._list(folder)[0].items():
            if f".{extension}" in suffixes:
                found += names
            elif any(suffix.endswith(f".{extension}") for suffix in suffixes):
                found += [name for name in names if name.lower().endswith(suffixes)]
        return sorted(found)

    def images(self, folder: str) -> list[str]:
        return self.files(folder, *IMAGE_SUFFIXES)

    @_recorded
    def subfolders(self, folder: str) -> list[str]:
        return self._list(folder)[1]

    @_recorded
    def structural_subfolders(self, folder: str) -> list[str]:
        """Those named for their role in a dataset. Unlike `subfolders`, this stays the same when others are added."""
        return [name for name in self._list(folder)[1] if is_structural(name)]

    @_recorded
    def child(self, folder: str, name: str) -> str:
        """The path of the subfolder `name`, in any letter case and with `val` for `valid`; "" if there is none."""
        path = os.path.join(folder, name)
        if os.path.isdir(path):
            return os.path.realpath(path) if name == ".." and os.path.islink(folder) else os.path.normpath(path)
        names = self._list(folder)[1]
        matches = [other for other in names if fold(other) == fold(name)]
        if not matches and name.isalpha() and split_named(name):
            matches = [other for other in names if other.isalpha() and split_named(other) == split_named(name)]
        return os.path.join(folder, matches[0]) if len(matches) == 1 else ""

    @_recorded
    def working_folder(self) -> str:
        return os.getcwd()

    def follow(self, folder: str, parts: Sequence[str]) -> str:
        """Follow `parts` down from `folder` as `child` does; "" if they lead nowhere."""
        for part in parts:
            folder = folder and self.child(folder, part)
        return folder

    def walk(self, root: str, depth: int, skip: Callable[[str], object] = lambda name: False) -> Iterator[str]:
        """Yield `root` and the folders up to `depth` levels below it, shallowest first, following no link in a loop."""
        if root == os.path.dirname(root):
            raise InputError(f"{root} is the whole disk, not a dataset. Give the dataset's own folder.")
        visits: Counter[str] = Counter()

        def can_enter(path: str) -> bool:
            if not os.path.islink(path):
                return True
            target = os.path.realpath(path)
            visits[target] += 1  # folders that link to each other would multiply without end
            return visits[target] <= _MAX_LINKS_TO_ONE_FOLDER and not _loops(path)

        level = [root]
        for _ in range(depth + 1):
            yield from level
            below = [os.path.join(top, name) for top in level for name in self.subfolders(top) if not skip(name)]
            level = list(filter(can_enter, below))

    def watch(self, path: str) -> None:
        """Record a file's size and times. Call this before reading it."""
        self._stamps[path] = file_stamp(path)
        changed_ns = self._stamps[path][2]
        # An edit in the same tick of the disk's clock would leave the same stamp, so let that tick pass first.
        tick = 0.012 if changed_ns % 10**9 else 2.0
        age = time.time() - changed_ns / 1e9
        if -tick < age < tick:
            time.sleep(tick - age)

    def read(self, path: str, limit: int) -> Decoded:
        """Watch and read a text file of at most `limit` bytes."""
        self.watch(path)
        return read_decoded(path, limit, self.encoding)

    def note_failure(self, error: Exception) -> None:
        """Keep a failure of the disk, as opposed to an error in a file, out of the cache."""
        if isinstance(error.__cause__, OSError) and not isinstance(error.__cause__, FileNotFoundError):
            self.reliable = False

    def snapshot(self) -> dict[str, np.ndarray]:
        """All that was seen, as arrays for `matches_snapshot`."""
        answers = [[*key, _digest(answer)] for key, answer in self.answers.items()] if self.reliable else None
        return {
            "answers": np.frombuffer(json.dumps(answers).encode(), np.uint8),
            "watched": np.frombuffer(os.fsencode("\0".join(self._stamps)), np.uint8),
            "stamps": np.array(list(self._stamps.values()), np.int64).reshape(-1, 3),
        }

    def matches_snapshot(self, snapshot: dict[str, np.ndarray]) -> bool:
        """Whether the disk still is as another view saw it."""
        answers = json.loads(snapshot["answers"].tobytes())
        if answers is None:
            return False
        for method, *arguments, digest in answers:
            answer = getattr(self, method)(*arguments)
            if _digest(answer) != digest:
                return False
        paths = snapshot["watched"].tobytes().split(b"\0")[: len(snapshot["stamps"])]
        stamps = map_files(file_stamp, paths, "Looking for edits")
        for start in range(0, len(paths), _BLOCK):
            now = list(itertools.chain.from_iterable(itertools.islice(stamps, _BLOCK)))
            if now != snapshot["stamps"][start : start + _BLOCK].ravel().tolist():
                return False
        return True


def _loops(link: str) -> bool:
    """Whether a link leads to a folder that the path to it has passed through, or to one above that."""
    target = os.path.realpath(link)
    folder = os.path.dirname(link)
    while os.path.commonpath([target, os.path.realpath(folder)]) != target:
        if folder == os.path.dirname(folder):
            return False
        folder = os.path.dirname(folder)
    return True
