"""The dataset cache: indexes and unpacked archives. Each is made once, under a lock, and is never changed."""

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
from mindyolo.data.datasets.discovery.fs_snapshot import FileTree, file_stamp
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
_MAX_CANDIDATES = 8  # nodes that share a cache but not their data each have an index under the same key


def _key(*parts: object) -> str:
    return hashlib.sha256(ascii((VERSION, parts)).encode()).hexdigest()[:20]


class Cache:
    def __init__(self, configured: str, tree: FileTree) -> None:
        """`tree` is the view of the disk that decides whether an index is up to date."""
        self._folder = cache_folder(configured) / "datasets"
        self._tree = tree

    @contextlib.contextmanager
    def _locked(self, key: str) -> Iterator[None]:
        lock = Lock(self._folder / f"{key}.lock")
        notify_at = time.monotonic() + 2
        while not lock.try_acquire():
            if time.monotonic() > notify_at:
                logger.info("Waiting for another process that is preparing this dataset.")
                lock.acquire()
                break
            time.sleep(0.02)
        try:
            yield
        finally:
            lock.release()

    def _find_current(self, key: str, stale: set[Path]) -> Index | None:
        """The newest index that is up to date. `stale` collects those that are not, so that none is checked twice."""
        newest_first = sorted(self._folder.glob(f"{key}-*{_SUFFIX}"), reverse=True)
        for file in newest_first[:_MAX_CANDIDATES]:
            if file in stale:
                continue
            with contextlib.suppress(RunError):
                index = Index(file)
                if self._tree.matches_snapshot(index.arrays):
                    return index
            stale.add(file)
        return None

    def index(self, sources: Sequence[Source]) -> Index:
        """The index of a split's sources as they are now."""
        key = _key(*sources)
        stale = set[Path]()
        index = self._find_current(key, stale)
        if index is not None:
            return index
        with self._locked(key):
            index = self._find_current(key, stale)
            if index is None:
                file = self._folder / f"{key}-{time.time_ns():x}{secrets.token_hex(2)}{_SUFFIX}"
                arrays, metadata = build_index(sources)
                write_arrays(file, arrays, metadata)
                index = Index(file)
                self._prune()
        return index

    def derived(self, index: Index, variant: object, make: Callable[[], tuple[Arrays, dict[str, Any]]]) -> Path:
        """A file made from an index. `variant` must differ between the files that are made from one index."""
        key = _key(index.file.name, variant)
        file = self._folder / f"{key}{_SUFFIX}"
        with self._locked(key):
            try:
                map_arrays(file)
            except RunError:
                arrays, metadata = make()
                write_arrays(file, arrays, metadata)
        return file

    def unpacked(self, archive: str) -> str:
        """The folder that holds an archive's files."""
        key = _key(os.path.realpath(archive), file_stamp(archive))
        folder = self._folder / f"{key}{_UNPACKED}"
        with self._locked(key):
            if not folder.is_dir():
                unpack_whole(archive, folder)
            with contextlib.suppress(OSError):
                os.utime(folder)
        return str(folder)

    def _prune(self) -> None:
        """Remove what has not been opened for KEEP_DAYS and is not in use."""
        oldest_kept_ns = (time.time() - KEEP_DAYS * 86400) * 1e9
        old = [path for path in self._folder.iterdir() if 0 < file_stamp(str(path))[1] < oldest_kept_ns]
        files = [path for path in old if path.suffix in (_SUFFIX, PARTIAL_SUFFIX) and path.is_file()]
        idle = [file for file in files if not is_in_use(file)]
        for file in idle:
            with contextlib.suppress(OSError):
                file.unlink()
        if len(idle) < len(files):
            return  # a long run holds an old index, and may be reading any of the old unpacked archives
        for folder in old:
            if folder.suffix in (_UNPACKED, PARTIAL_SUFFIX):
                with contextlib.suppress(OSError):
                    # Renamed first, so that a half-deleted folder is never taken for a complete one.
                    renamed = folder.rename(folder.with_suffix(PARTIAL_SUFFIX))
                    shutil.rmtree(renamed)
