"""OBS through moxing, which ModelArts' images provide, with the job's keys."""

import contextlib
import importlib
import importlib.util
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mindyolo.cloud.stores.base import Entry, StorageError, is_retryable, retry
from mindyolo.cloud.stores.s3 import without_keys
from mindyolo.io.addresses import join


def real_moxing() -> Any:
    """None if it is absent, or is the unrelated package of that name."""
    try:
        moxing = importlib.import_module("moxing") if importlib.util.find_spec("moxing") else None
    except Exception:  # another package may fail in any way
        return None
    return moxing if hasattr(getattr(moxing, "file", None), "copy_parallel") else None


@contextlib.contextmanager
def _as_storage_errors(address: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        status = getattr(getattr(error, "resp", None), "status", None) or 500  # a failed connection has none
        retryable = "NotExists" not in type(error).__name__ and is_retryable(status)
        raise StorageError(without_keys(f"{address}: {type(error).__name__}: {error}"), retryable) from None


def _with_retries(request: Callable[..., Any], address: str, **options: Any) -> Any:
    def attempt() -> Any:
        with _as_storage_errors(address):
            return request(address, **options)

    return retry(attempt)


class MoxingStore:
    def __init__(self, moxing: Any) -> None:
        self._file = moxing.file

    def _entry(self, address: str) -> Entry | None:
        found = _with_retries(self._file.stat, address)
        return None if found.is_directory else Entry(found.length, found.mtime_nsec // 10**9)

    def files(self, address: str) -> dict[str, Entry]:
        root = address.rstrip("/")
        if not _with_retries(self._file.exists, root):
            return {}
        if single_file := self._entry(root):
            return {"": single_file}
        listed = _with_retries(self._file.list_directory, root, recursive=True)
        names = [name.removeprefix(f"{root}/") for name in listed]  # whether they are relative is not documented
        with ThreadPoolExecutor(16) as pool:
            entries = pool.map(self._entry, [join(root, name) for name in names])
            return {name: entry for name, entry in zip(names, entries, strict=True) if entry}

    def fetch(self, address: str, path: Path) -> None:
        with _as_storage_errors(address):
            self._file.copy(address, str(path))

    def put(self, path: Path, address: str) -> None:
        with _as_storage_errors(address):
            self._file.copy(str(path), address)

    def remove(self, address: str) -> None:
        with _as_storage_errors(address):
            if self._file.exists(address):
                self._file.remove(address, recursive=False)
