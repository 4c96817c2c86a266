"""What the user sees: log lines, a log file, and progress bars on a terminal."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_logger = logging.getLogger("mindyolo")


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


class _Screen(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        text = label + record.getMessage()
        encoding = sys.stdout.encoding or "utf-8"
        with contextlib.suppress(OSError):  # a closed pipe or a full disk behind stdout must not end the run
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


class _ForgivingStream:
    """The screen may go away while a stopped run is still saving."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.encoding = stream.encoding

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._stream.write(text)
            self._stream.flush()

    def flush(self) -> None:
        """Every write is flushed."""


class _LogFile(logging.Handler):
    """Keeps records until the run's folder is known."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self.path: Path | None = None
        self.held: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.held.append(self.format(record) + "\n")
        self.flush()

    def flush(self) -> None:
        if self.path and self.held:
            with contextlib.suppress(OSError), self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(self.held)
            self.held.clear()


class Output:
    """Sends the package's log to the screen and a file while it is open. An inner one stands in for the outer."""

    current: "Output | None" = None

    def __init__(self, speaks: bool = True, bars: bool = False) -> None:
        """Of a job's ranks only one `speaks`; `bars` says that a person is watching."""
        self._speaks = speaks
        self._draws_bars = speaks and bars
        self._screen = _Screen(logging.INFO)
        self._file = _LogFile()
        self._display: Any = None

    def __enter__(self) -> "Output":
        self._before = (_logger.level, _logger.propagate, _logger.handlers, Output.current)
        outer = (Output.current._screen, Output.current._file) if Output.current else ()
        _logger.handlers = [handler for handler in _logger.handlers if handler not in outer]
        _logger.setLevel(logging.INFO)
        _logger.propagate = False
        _logger.addHandler(self._file)
        if self._speaks:
            _logger.addHandler(self._screen)
        Output.current = self
        return self

    def __exit__(self, *exception: object) -> None:
        level, _logger.propagate, _logger.handlers, Output.current = self._before
        _logger.setLevel(level)

    def set_level(self, level: str) -> None:
        self._screen.setLevel(level)
        _logger.setLevel(min(self._screen.level, logging.INFO))

    def log_to(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file.path = path
        self._file.flush()

    def display(self) -> Any:
        """The one rich display that all bars share, or None where bars are not drawn."""
        if self._display is None and self._draws_bars and self._screen.level <= logging.INFO:
            from rich import progress
            from rich.console import Console

            stream: Any = _ForgivingStream(sys.stdout)
            self._display = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=None),
                progress.TaskProgressColumn(),
                progress.TextColumn("{task.fields[detail]}", markup=False),
                console=Console(file=stream, force_terminal=True, soft_wrap=True),
                transient=True,
                refresh_per_second=4,
            )
        return self._display


class Bar:
    """A progress bar, which does nothing where bars are not drawn."""

    def __init__(self, display: Any, description: str, total: int) -> None:
        self._display = display
        self.visible = display is not None
        self._task = display.add_task(description, total=total, detail="") if self.visible else None

    def advance(self, amount: int) -> None:
        if self.visible:
            self._display.advance(self._task, amount)

    def show(self, description: str, completed: int, detail: str) -> None:
        if self.visible:
            self._display.update(self._task, description=description, completed=completed, detail=detail)

    def close(self) -> None:
        if self.visible:
            self._display.remove_task(self._task)
            if not self._display.tasks:
                self._display.stop()


@contextlib.contextmanager
def progress_bar(description: str, total: int) -> Iterator[Bar]:
    display = Output.current.display() if Output.current else None
    if display is not None:
        display.start()
        display.console.show_cursor(True)  # a killed run could not bring it back
    with contextlib.closing(Bar(display, description, total)) as bar:
        yield bar
