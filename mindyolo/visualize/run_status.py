"""status.json: whether a run is running, stopped, failed or finished."""

import contextlib
import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import Literal

from mindyolo.io.files import write_atomic
from mindyolo.visualize.run_reader import FORMAT_VERSION, PAGE, STATUS, read_document, read_runs

Status = Literal["running", "stopped", "failed", "finished"]


def write_status(folder: Path, status: Status, reason: str = "") -> None:
    document = {
        "format_version": FORMAT_VERSION,
        "status": status,
        "reason": reason,
        "time": time.strftime("%Y-%m-%d %H:%M:%S %Z"),
        "host": socket.gethostname(),
        "process": os.getpid(),
    }
    with contextlib.suppress(OSError):  # the metrics' file reports a full disk
        write_atomic(folder / STATUS, json.dumps(document))


def _redraw(folder: Path) -> None:
    from mindyolo.visualize.html import write_page

    write_page(read_runs([str(folder)]), folder / PAGE, keep_curves=True)


def main() -> None:
    """For rank 0's watchdog, after a failed job: the arguments are the run's folders, the exit code and the cause."""
    *names, code, reason = sys.argv[1:]
    folders = [
        Path(name) for name in names if read_document(Path(name, STATUS)).get("status") not in (None, "finished")
    ]
    for folder in folders:
        write_status(folder, "stopped" if int(code) > 128 else "failed", reason)
    for folder in folders:
        if (folder / PAGE).exists():
            _redraw(folder)
