"""The doctor's report: a summary on the screen, and one file with all that a bug report needs."""

import re
import socket
import tempfile
from collections.abc import Mapping
from pathlib import Path

from mindyolo.errors import InputError
from mindyolo.io.files import can_be_file, user_path
from mindyolo.jobs.doctor.findings import Findings

DEFAULT_NAME = "mindyolo-doctor.txt"
_LOG_LINES = 200  # from each end of a longer log


def claim_file(written: str, ending: str = "") -> Path:
    """Where the report goes. It is made now, so that a wrong path is refused before the long work."""
    path = user_path((written or DEFAULT_NAME) + ending)
    try:
        if not can_be_file(path):
            raise InputError(f"--report {path} cannot be written: give the path of a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    except OSError as error:
        if written:
            raise InputError(f"--report {path} cannot be written ({error.strerror}). Give another path.") from None
        return Path(tempfile.mkdtemp(prefix="mindyolo-doctor-"), path.name)  # the working folder is read-only
    return path


def _shortened(log: str) -> list[str]:
    lines = log.splitlines()
    if len(lines) <= 2 * _LOG_LINES:
        return lines
    left_out = len(lines) - 2 * _LOG_LINES
    return [*lines[:_LOG_LINES], f"... {left_out} lines left out ...", *lines[-_LOG_LINES:]]


def _anonymous(text: str) -> str:
    """Without the user's folder and the host's name, which do not belong in a public report."""
    home = str(Path.home())
    if len(home) > 1:
        text = text.replace(f"{home}/", "~/")
    host = re.escape(socket.gethostname())
    return re.sub(rf"(?<![\w./-]){host}(?![\w/-])", "HOST", text)


def _write(path: Path, text: str) -> None:
    """In place, since the path may be a pipe or a device."""
    path.write_text(_anonymous(text) + "\n", encoding="utf-8", errors="backslashreplace")


def write_report(path: Path, findings: Findings, logs: Mapping[str, str]) -> None:
    """`logs` are MindSpore's, by the part that wrote each."""
    summary = [*findings.lines, "All checks passed." if findings.healthy else "A check failed."]
    print("\n".join(["", "```", *summary, "```"]), flush=True)
    sections = [summary, findings.details]
    for name, log in logs.items():
        if log.strip():
            sections.append([f"MindSpore's log of {name}:", *_shortened(log)])
    paragraphs = ["\n".join(lines) for lines in sections if lines]
    _write(path, "\n\n".join(paragraphs))


def write_rank_log(report: str, rank: int, log: str) -> Path:
    """For a rank other than 0, whose log does not reach the report."""
    path = claim_file(report, f".rank{rank}")
    _write(path, "\n".join(_shortened(log)))
    return path
