"""Files on a disk, as a store."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from mindyolo.cloud.stores.base import Entry, StorageError
from mindyolo.io.files import atomic_path


@contextlib.contextmanager
def _as_storage_errors(address: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{error.filename or address}: {error.strerror}.", retryable=False) from None


class LocalStore:
    def files(self, address: str) -> dict[str, Entry]:
        paths = {}
        if Path(address).is_file():
            paths[""] = Path(address)
        for folder, _, names in os.walk(address):
            for name in names:
                path = Path(folder, name)
                paths[str(path.relative_to(address))] = path
        with _as_storage_errors(address):
            stats = {name: path.stat() for name, path in paths.items()}
        return {name: Entry(stat.st_size, int(stat.st_mtime)) for name, stat in stats.items()}

    def fetch(self, address: str, path: Path) -> None:
        with _as_storage_errors(address):
            shutil.copyfile(address, path)

    def put(self, path: Path, address: str) -> None:
        with _as_storage_errors(address), atomic_path(Path(address)) as partial:
            shutil.copyfile(path, partial)

    def remove(self, address: str) -> None:
        with _as_storage_errors(address):
            Path(address).unlink(missing_ok=True)
