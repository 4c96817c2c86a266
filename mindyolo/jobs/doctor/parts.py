"""Runs each part of the doctor in a process of its own.

A broken card or toolkit often ends a process with no exception, and a process cannot change its device.
"""

import os
import pickle
import re
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mindyolo.config.check_names import load_registered
from mindyolo.config.schema import Config
from mindyolo.errors import MindYoloError
from mindyolo.io.subprocess import describe_exit, die_with_parent, exit_immediately, python_command
from mindyolo.jobs.doctor.findings import Findings

# The beginnings of the environment variables that make a process a rank.
_LAUNCHER_PREFIXES = (
    "MS_ROLE",
    "MS_SCHED",
    "MS_WORKER",
    "MS_NODE",
    "OMPI_",
    "PMIX_",
    "RANK_",
    "MINDYOLO_RANK",
    "SLURM_",
)
_SHOWN_CHARACTERS = 600
_SHOWN_ERRORS = 10


@dataclass(frozen=True)
class Request:
    config: Config
    given: frozenset[str]
    """The flags on the command line."""


@dataclass(frozen=True)
class Part:
    module: str
    """Its `main` calls `serve`."""
    folder: Path
    """For its findings, its log, and any other result."""

    @property
    def findings(self) -> Findings:
        return Findings.load(self.folder / "findings.json")

    @property
    def log(self) -> str:
        """All that it wrote to standard error, which is where MindSpore logs."""
        return (self.folder / "log.txt").read_text(errors="replace")

    @property
    def logged_errors(self) -> list[str]:
        """The last errors in MindSpore's log, which hold CANN's or CUDA's reason for a failure."""
        return re.findall(r"^\[(?:ERROR|CRITICAL)\].*", self.log, re.MULTILINE)[-_SHOWN_ERRORS:]

    def run(self, request: Request, is_leader: bool = True, alone: bool = True, timeout: float | None = None) -> int:
        """Returns the exit code. Unless it runs `alone`, the part is this process's rank of the job."""
        Findings(self.folder / "findings.json", is_leader).save()
        environment = {"GLOG_v": "2", **os.environ}
        if alone:
            environment = {
                name: value for name, value in environment.items() if not name.startswith(_LAUNCHER_PREFIXES)
            }
        command = python_command(self.module, self.folder)
        with open(self.folder / "log.txt", "wb") as log:
            try:
                done = subprocess.run(
                    command, input=pickle.dumps(request), stderr=log, env=environment, timeout=timeout
                )
            except subprocess.TimeoutExpired:
                findings = self.findings
                findings.error = f"it had not finished after {timeout:.0f} s, while {findings.doing}"
                findings.save()
                return 1
        return done.returncode

    def failure(self, code: int) -> str:
        findings = self.findings
        if findings.error:
            return findings.error
        if code == -signal.SIGKILL and findings.verdict_path.exists():
            # The watchdog has killed it. Its line starts with a date, a time and a level.
            return findings.verdict_path.read_text(encoding="utf-8").split(" ", 3)[-1].strip()
        return f"the process {describe_exit(code)} while {findings.doing}."


def serve(work: Callable[[Request, Findings], None]) -> int:
    """In a part's own process. Returns the exit code."""
    die_with_parent()
    findings = Findings.load(Path(sys.argv[1], "findings.json"))
    request: Request = pickle.load(sys.stdin.buffer)  # from our parent, and never from a file
    try:
        load_registered(request.config)
        work(request, findings)
        return 0
    except MindYoloError as error:
        findings.error = str(error)
        code = error.exit_code
    except Exception as error:
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0][:_SHOWN_CHARACTERS]
        findings.error = f"{type(error).__name__} while {findings.doing}: {first_line}"
        code = 1
    findings.save()
    exit_immediately(code)
