"""Atomic writes, kernel file locks, and short names for paths."""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from mindyolo.errors import RunError
from mindyolo.io.os_errors import cause_and_advice

PARTIAL_SUFFIX = ".partial"
_CANNOT_LOCK = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL}


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):  # some mounts cannot sync a folder
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write; it replaces `path` only when it is complete and synced to disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        _sync(partial)
        os.replace(partial, path)
        _sync(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):  # which would hide the first error, as on a read-only disk
            partial.unlink()


def write_atomic(path: Path, content: bytes | str) -> None:
    """Replace `path` with `content` (text as UTF-8): a reader sees the old file or the new one, never a part."""
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def link_atomic(source: Path, path: Path) -> None:
    """Make `path` a second name of `source`, or a copy where the disk has no hard links."""
    with atomic_path(path) as partial:
        try:
            os.link(source, partial)
        except OSError:
            shutil.copyfile(source, partial)


def user_path(written: str | Path) -> Path:
    """With a leading ~ or ~USER expanded. `Path.expanduser` raises for a name such as ~old, which is no user's."""
    return Path(os.path.expanduser(written))


def can_be_file(path: Path) -> bool:
    """False for a folder, and for a path that leads through a file."""
    return not path.is_dir() and not any(parent.is_file() for parent in path.parents)


def distinct_ends(paths: Sequence[Path]) -> list[Path]:
    """The file names of absolute paths. If names collide, all keep enough parent folders to be different."""
    count = len(set(paths))
    depth = 1
    while len({path.parts[1:][-depth:] for path in paths}) < count:
        depth += 1
    return [Path(*path.parts[1:][-depth:]) for path in paths]


class Lock:
    """An exclusive lock that the kernel releases when its owner dies. Its file is removed on release.

    On a mount that cannot lock, the lock is taken on the node's own disk, and so protects only this node.
    `filelock` is not used: it leaves its file behind, and its fallback for such mounts outlives a killed process.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None

    def try_acquire(self) -> bool:
        """Take the lock if it is free."""
        while True:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last owner may have removed the file between our open and our lock.
                if os.path.samestat(os.fstat(descriptor), os.stat(self.path)):
                    self._descriptor = descriptor
                    return True
            except FileNotFoundError:
                pass
            except BlockingIOError:
                os.close(descriptor)
                return False
            except OSError as error:
                if error.errno not in _CANNOT_LOCK or self.path.parent == Path(tempfile.gettempdir()):
                    os.close(descriptor)
                    raise
                self.path.unlink(missing_ok=True)
                digest = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:24]
                self.path = Path(tempfile.gettempdir()) / f"mindyolo-{digest}.lock"
            os.close(descriptor)

    def acquire(self) -> None:
        """Wait for the lock, with no timeout."""
        while not self.try_acquire():
            time.sleep(0.02)

    def release(self) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                self.path.unlink()
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> "Lock":
        self.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """Turns an OSError from writing a file into a RunError that names the file."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Writing {error.filename or 'a file'} failed: {cause_and_advice(error)}") from None
