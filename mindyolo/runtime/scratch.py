"""The temporary folder of a graph's compilation. A lock shows that its owner lives, so a killed run's can be found."""

import contextlib
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mindyolo.io.files import Lock

_PREFIX = "mindyolo-graphs-"
_LOCK_SUFFIX = ".lock"


def new_scratch_path() -> Path:
    return Path(tempfile.gettempdir(), f"{_PREFIX}{secrets.token_hex(8)}")


def remove_abandoned() -> None:
    """Remove the folders of processes that have died."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        lock = Lock(path.with_suffix(_LOCK_SUFFIX))
        with contextlib.suppress(OSError):  # it is another user's
            if lock.try_acquire():
                shutil.rmtree(path.with_suffix(""), ignore_errors=True)
                lock.release()


@contextlib.contextmanager
def scratch_folder(path: Path) -> Iterator[None]:
    """`path` is a folder for the length of the block."""
    remove_abandoned()
    with Lock(path.with_suffix(_LOCK_SUFFIX)):
        path.mkdir(mode=0o700)
        try:
            yield
        finally:
            shutil.rmtree(path, ignore_errors=True)
