"""The cache folder: indexes and unpacked archives, each made once under a lock and never changed afterwards."""

import contextlib
import hashlib
import logging
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mindyolo.data.datasets.archives import unpack_whole
from mindyolo.data.datasets.discovery.fs_snapshot import Tree, stamp
from mindyolo.data.datasets.index import Index, build_index
from mindyolo.data.datasets.mmap_arrays import VERSION, Arrays, is_in_use, map_arrays, write_arrays
from mindyolo.data.datasets.sources import Source
from mindyolo.errors import RunError
from mindyolo.io.cache_dir import cache_folder
from mindyolo.io.files import PARTIAL_SUFFIX, Lock

logger = logging.getLogger(__name__)

KEEP_DAYS = 7

_SUFFIX = ".safetensors"
_UNPACKED = ".unpacked"
_CANDIDATES = 8  # nodes that share a cache but not their data each have an index under the same key


def _key(*about: object) -> str:
    return hashlib.sha256(ascii((VERSION, about)).encode()).hexdigest()[:20]


class Cache:
    def __init__(self, configured: str, tree: Tree) -> None:
        """`tree` is the view of the disk against which indexes are judged current."""
        self._folder = cache_folder(configured) / "datasets"
        self._tree = tree

    @contextlib.contextmanager
    def _turn(self, key: str) -> Iterator[None]:
        lock = Lock(self._folder / f"{key}.lock")
        patience = time.monotonic() + 2
        while not lock.try_acquire():
            if time.monotonic() > patience:
                logger.info("Waiting for another process that is preparing this dataset.")
                lock.acquire()
                break
            time.sleep(0.02)
        try:
            yield
        finally:
            lock.release()

    def _current(self, key: str, stale: set[Path]) -> Index | None:
        files = sorted(self._folder.glob(f"{key}-*{_SUFFIX}"), reverse=True)[:_CANDIDATES]
        for file in (file for file in files if file not in stale):
            with contextlib.suppress(RunError):
                index = Index(file)
                if self._tree.agrees_with(index.arrays):
                    return index
            stale.add(file)
        return None

    def index(self, sources: Sequence[Source]) -> Index:
        """The index of a split's sources as they are now."""
        key = _key(*sources)
        stale = set[Path]()
        index = self._current(key, stale)
        if index is not None:
            return index
        with self._turn(key):
            index = self._current(key, stale)
            if index is None:
                file = self._folder / f"{key}-{time.time_ns():x}{secrets.token_hex(2)}{_SUFFIX}"
                write_arrays(file, *build_index(sources))
                index = Index(file)
                self._prune()
        return index

    def derived(self, index: Index, about: object, make: Callable[[], tuple[Arrays, dict[str, Any]]]) -> Path:
        """A file made from an index. `about` must tell it from all others that are made from the same one."""
        key = _key(index.file.name, about)
        file = self._folder / f"{key}{_SUFFIX}"
        with self._turn(key):
            try:
                map_arrays(file)
            except RunError:
                write_arrays(file, *make())
        return file

    def unpacked(self, archive: str) -> str:
        """The folder that holds an archive's files."""
        key = _key(os.path.realpath(archive), stamp(archive))
        folder = self._folder / f"{key}{_UNPACKED}"
        with self._turn(key):
            if not folder.is_dir():
                unpack_whole(archive, folder)
            with contextlib.suppress(OSError):
                os.utime(folder)
        return str(folder)

    def _prune(self) -> None:
        """Remove what has not been opened for KEEP_DAYS and is not in use."""
        limit = (time.time() - KEEP_DAYS * 86400) * 1e9
        old = [path for path in self._folder.iterdir() if 0 < stamp(str(path))[1] < limit]
        files = [path for path in old if path.suffix in (_SUFFIX, PARTIAL_SUFFIX) and path.is_file()]
        idle = [file for file in files if not is_in_use(file)]
        for file in idle:
            with contextlib.suppress(OSError):
                file.unlink()
        # A run that opened an archive that long ago holds an index as old, and any such index spares them all.
        for folder in old if len(idle) == len(files) else ():
            if folder.suffix in (_UNPACKED, PARTIAL_SUFFIX):
                with contextlib.suppress(OSError):  # renamed first, so that half of it never passes for the whole
                    shutil.rmtree(folder.rename(folder.with_suffix(PARTIAL_SUFFIX)))
