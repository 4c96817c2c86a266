"""Keeps a training run's status.json, and so its report, true however the run ends."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from mindyolo.errors import MindYoloError
from mindyolo.io.subprocess import python_command
from mindyolo.jobs.train_setup import RunContext
from mindyolo.runtime.out_of_memory import is_out_of_memory
from mindyolo.visualize import plot_files, run_status
from mindyolo.visualize.run_reader import PAGE
from mindyolo.visualize.run_status import Status, write_status

_AFTER_FAILURE = 10  # seconds for the report
_AFTER_INTERRUPT = 2


def _folders(context: RunContext) -> list[Path]:
    """Those of the run's models, and the run's own."""
    models = [context.folder.of_model(name).path for name in context.job.models]
    return list(dict.fromkeys([*models, context.folder.path]))


def _set_status(context: RunContext, status: Status, reason: str = "") -> None:
    for folder in _folders(context):
        write_status(folder, status, reason)


def _redraw_pages(context: RunContext) -> None:
    for folder in _folders(context):
        if (folder / PAGE).exists():
            context.plot_worker.order(plot_files.draw_page, folder)


def _record_end(context: RunContext, status: Status, reason: str, patience: float) -> None:
    _set_status(context, status, reason)
    if context.group.size == 1:  # the failure of a job of several ranks must not wait; there the watchdog draws
        _redraw_pages(context)
        context.plot_worker.finish(patience)


def _reason(error: BaseException) -> str:
    if isinstance(error, MindYoloError):
        return str(error)
    return "Out of memory." if is_out_of_memory(error) else f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def running(context: RunContext) -> Iterator[None]:
    """On rank 0: the run is running, and has failed if an error leaves the block. `finish_run` sets the other ends."""
    _set_status(context, "running")
    _redraw_pages(context)
    folders = [folder.absolute() for folder in _folders(context)]
    context.group.after_failure(python_command(run_status.__name__, *folders))
    try:
        yield
    except KeyboardInterrupt:
        _record_end(context, "stopped", "Ctrl-C, without saving", _AFTER_INTERRUPT)
        raise
    except BaseException as error:
        _record_end(context, "failed", _reason(error), _AFTER_FAILURE)
        raise
