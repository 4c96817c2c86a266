"""Runs entrants so that only one computes at any moment."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness import MARK, Figures

Command = Sequence[object]


def _paused(process: subprocess.Popen[bytes]) -> bool:
    """Waits until it pauses or ends."""
    event = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    return event is not None and event.si_code == os.CLD_STOPPED


def _figures(command: Command, code: int, output: str) -> Figures:
    if code or MARK not in output:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{output[-6000:]}")
    return dict(json.loads(output.rpartition(MARK)[2].splitlines()[0]))


def take_turns(commands: Sequence[Command], folder: Path) -> list[Figures]:
    """Each command runs until it calls `harness.pause`, and then the next one does, until all have ended.

    A shared machine's speed drifts within seconds. Entrants that alternate step by step meet the same drift.
    """
    with contextlib.ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile("w+", errors="replace")) for _ in commands]
        processes = []
        waiting = []
        for command, log in zip(commands, logs, strict=True):
            processes.append(process := subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)
            waiting += [process] * _paused(process)
        while waiting:
            (process := waiting.pop(0)).send_signal(signal.SIGCONT)
            waiting += [process] * _paused(process)
        for log in logs:
            log.seek(0)
        return [
            _figures(command, process.wait(), log.read())
            for command, process, log in zip(commands, processes, logs, strict=True)
        ]
