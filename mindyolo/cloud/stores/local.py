"""Files on a disk, as a store."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from mindyolo.cloud.stores.base import Entry, StorageError
from mindyolo.io.files import atomic_path


@contextlib.contextmanager
def _failures(address: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{error.filename or address}: {error.strerror}.", passing=False) from None


class LocalStore:
    def files(self, address: str) -> dict[str, Entry]:
        paths = (Path(folder, name) for folder, _, names in os.walk(address) for name in names)
        named = {"": Path(address)} if Path(address).is_file() else {str(p.relative_to(address)): p for p in paths}
        with _failures(address):
            found = {name: path.stat() for name, path in named.items()}
        return {name: Entry(facts.st_size, int(facts.st_mtime)) for name, facts in found.items()}

    def fetch(self, address: str, path: Path) -> None:
        with _failures(address):
            shutil.copyfile(address, path)

    def put(self, path: Path, address: str) -> None:
        with _failures(address), atomic_path(Path(address)) as partial:
            shutil.copyfile(path, partial)

    def remove(self, address: str) -> None:
        with _failures(address):
            Path(address).unlink(missing_ok=True)
