"""The interface of a store, and retries of its failed requests."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from mindyolo.errors import RunError

T = TypeVar("T")
RETRY_DELAYS = (0.2, 1.0, 4.0, 15.0)  # seconds before each further attempt


class StorageError(RunError):
    """Its message never holds a key."""

    def __init__(self, message: str, retryable: bool = True) -> None:
        """`retryable` is False where trying again at once is of no use, as after a refusal."""
        super().__init__(message)
        self.retryable = retryable


class Entry(NamedTuple):
    size: int
    modified: int
    """In seconds."""


class Store(Protocol):
    def files(self, address: str) -> dict[str, Entry]:
        """All files below `address`, by their relative paths; or under "", the file that it names itself.

        A listing takes many requests, so unlike the other methods this one retries each of them by itself.
        """

    def fetch(self, address: str, path: Path) -> None:
        """Fill `path` with a file. Where `path` holds its beginning, the copy may continue from there."""

    def put(self, path: Path, address: str) -> None: ...

    def remove(self, address: str) -> None:
        """A file that is not there is no error."""


def is_retryable(status: int) -> bool:
    """Whether a request that failed with this HTTP status is worth a retry. Below 300, the body broke off."""
    return status < 300 or status >= 500 or status in (408, 429)


def retry(work: Callable[[], T]) -> T:
    for delay in RETRY_DELAYS:
        try:
            return work()
        except StorageError as error:
            if not error.retryable:
                raise
        time.sleep(delay)
    return work()
