"""Stands for a launcher's ranks in `turns`, which sees only the process that it started."""

import contextlib
import subprocess
import sys
import time

import harness
import psutil


def relay(count: int, command: list[str]) -> int:
    """Pauses when all ranks have paused, and lets them go on when its turn comes again."""
    launcher = subprocess.Popen(command)
    ranks = list[psutil.Process]()
    while launcher.poll() is None:
        time.sleep(0.05)
        with contextlib.suppress(psutil.NoSuchProcess):
            watched = ranks or psutil.Process(launcher.pid).children(recursive=True)  # the search is too dear to repeat
            paused = [process for process in watched if process.status() == psutil.STATUS_STOPPED]
            if len(paused) == count:
                ranks = paused
                harness.pause()
                for rank in ranks:
                    rank.resume()
    return launcher.returncode


if __name__ == "__main__":
    sys.exit(relay(int(sys.argv[1]), sys.argv[2:]))
