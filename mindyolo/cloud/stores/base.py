"""What a store can do, and how its failures are tried again."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from mindyolo.errors import RunError

T = TypeVar("T")
PAUSES = (0.2, 1.0, 4.0, 15.0)  # seconds before each further attempt


class StorageError(RunError):
    """Its message never holds a key."""

    def __init__(self, message: str, passing: bool = True) -> None:
        """`passing` is False where trying again at once is of no use, as after a refusal."""
        super().__init__(message)
        self.passing = passing


class Entry(NamedTuple):
    size: int
    modified: int
    """In seconds."""


class Store(Protocol):
    def files(self, address: str) -> dict[str, Entry]:
        """All that lie below `address`, by their relative paths; or under "", the file that it names itself.

        A listing takes many requests, so unlike the other methods this one retries each of them by itself.
        """

    def fetch(self, address: str, path: Path) -> None:
        """Fill `path` with a file. Where `path` holds its beginning, the copy may go on from there."""

    def put(self, path: Path, address: str) -> None: ...

    def remove(self, address: str) -> None:
        """A file that is not there is no error."""


def is_passing(status: int) -> bool:
    """Whether a request that failed with this HTTP status is worth a retry. Below 300, the body broke off."""
    return status < 300 or status >= 500 or status in (408, 429)


def retry(work: Callable[[], T]) -> T:
    for pause in PAUSES:
        try:
            return work()
        except StorageError as error:
            if not error.passing:
                raise
        time.sleep(pause)
    return work()
