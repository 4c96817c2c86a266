"""Runs a command as a user at a terminal does."""

import contextlib
import os
import shlex
import subprocess
import time
import uuid

import psutil
import pytest

from tests.running import PATH, Job, program


class Terminal(Job):
    """A command that is typed into an interactive shell on a real terminal. `output` is what the terminal has shown."""

    def __init__(self, command, folder):
        self.mark = uuid.uuid4().hex
        self.output = ""
        self._code_file = folder / f"exit-code-{self.mark}"
        self._keyboard, screen = os.openpty()
        self.process = subprocess.Popen(
            [program("setsid"), "--ctty", program("bash"), "--norc", "--noediting", "-i"],
            cwd=folder,
            env=os.environ | {"PATH": PATH, "MINDYOLO_TEST_JOB": self.mark, "HISTFILE": os.devnull, "TERM": "xterm"},
            stdin=screen,
            stdout=screen,
            stderr=screen,
        )
        os.close(screen)
        os.set_blocking(self._keyboard, False)
        # This shell outlives the terminal, and keeps the exit code. Its traps are not inherited.
        script = folder / f"command-{self.mark}.sh"
        script.write_text(f"trap : HUP INT\n{shlex.join(map(str, command))}\necho $? > {self._code_file}\n")
        self.type(f"bash {script}\n")

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def _read(self):
        with contextlib.suppress(OSError):
            while self._keyboard is not None and (shown := os.read(self._keyboard, 65536)):
                self.output += shown.decode(errors="replace")

    def close(self):
        """As when an ssh connection drops."""
        self._read()
        os.close(self._keyboard)
        self._keyboard = None

    def _has_ended(self):
        return self._code_file.exists() and self._code_file.stat().st_size > 0

    def wait_until(self, condition, timeout=180):
        deadline = time.monotonic() + timeout
        while self._read() or not condition():
            if time.monotonic() > deadline or (self._has_ended() and not condition()):
                for process in self.processes():
                    process.kill()
                pytest.fail(f"the job ended first, or never got there:\n{self.output}")
            time.sleep(0.02)

    def finish(self, code=0, timeout=400):
        self.wait_until(self._has_ended, timeout)
        if self._keyboard is not None:
            self.close()
        self.process.wait()
        _, left = psutil.wait_procs(self.processes(), timeout=60)  # mpirun does not wait for its ranks
        for process in left:
            process.kill()
        assert not left
        ended = int(self._code_file.read_text())
        assert ended != 0 if code is None else ended == code, f"exit code {ended}\n{self.output}"
        return self.output
