"""A process that draws beside a run, so that pictures neither hold up the device nor can end the run."""

import contextlib
import logging
import os
import subprocess
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from mindyolo.io.subprocess import die_with_parent, parent_connection, start_helper

logger = logging.getLogger(__name__)
_REST = 20  # a picture is drawn again only after this many times as long as it took
PATIENCE = 600  # seconds that a finished run waits for its pictures


def main() -> None:
    die_with_parent()
    connection = parent_connection()
    os.nice(10)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            draw, arguments = connection.recv()
            try:
                connection.send((True, draw(*arguments)))
            except Exception as error:
                connection.send((False, f"A picture could not be drawn ({draw.__name__}): {error}"))


class PlotWorker:
    """It starts with the first order."""

    def __init__(self, folder: Path | None = None) -> None:
        """`folder` is cleared of half-written pictures at the end."""
        self._folder = folder
        self._orders: dict[str, tuple[Callable[..., str | None], tuple[Any, ...]]] = {}
        self._due: dict[str, float] = {}
        self._changed = threading.Condition()
        self._ending = False
        self._failed = False
        self._thread = threading.Thread(target=self._work, name="plot worker", daemon=True)
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._said = set[str]()

    def order(self, function: Callable[..., str | None], place: Path, *arguments: Any) -> None:
        """Have a function of `plot_files` called. It replaces one for the same `place` that is still waiting."""
        key = f"{function.__name__} {place}"
        with self._changed:
            self._orders.pop(key, None)
            self._orders[key] = (function, (place, *arguments))
            self._changed.notify()
        if not self._thread.ident:
            self._thread.start()

    def _next(self) -> tuple[str, Any] | None:
        with self._changed:
            while not self._closed and (self._orders or not self._ending):
                for key in self._orders:
                    if self._ending or self._due.get(key, 0) <= time.monotonic():
                        return key, self._orders.pop(key)
                self._changed.wait(1)
        return None

    def _say(self, text: str) -> None:
        if text not in self._said and not self._closed:
            self._said.add(text)
            logger.warning("%s", text)

    def _serve(self, connection: Connection) -> None:
        while waiting := self._next():
            key, order = waiting
            start = time.monotonic()
            connection.send(order)
            drawn, notice = connection.recv()
            self._failed |= not drawn
            self._due[key] = start + _REST * (time.monotonic() - start)
            if notice:
                self._say(notice)

    def _work(self) -> None:
        try:
            # matplotlib would take a notebook's backend from the environment, and needs none to write files.
            own = {"MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
            self._process, connection = start_helper(__name__, env=os.environ | own)
            with connection:
                self._serve(connection)
        except (EOFError, OSError):
            self._failed = True
            self._say("The process that draws the pictures has ended. The run goes on without them.")
        finally:
            if self._process:
                self._process.kill()
                self._process.wait()

    def finish(self, patience: float = PATIENCE) -> bool:
        """Wait for all that was ordered, and return whether there was any and it was drawn."""
        with self._changed:
            self._ending = True
            self._changed.notify()
        if self._thread.ident:
            self._thread.join(patience)
        return bool(self._thread.ident) and not (self._failed or self._thread.is_alive())

    def close(self) -> None:
        self._closed = True
        if self._process:
            self._process.kill()
        self.finish()
        for pattern in ("**/plots/.*.partial", "**/.*.html.*.partial"):
            for left in self._folder.glob(pattern) if self._folder and self._process else ():
                left.unlink(missing_ok=True)

    def __enter__(self) -> "PlotWorker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
