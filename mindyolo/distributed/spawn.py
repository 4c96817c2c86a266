"""Where no launcher has, starts a rank on each device of this host, and starts them again after a failure."""

import logging
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from mindyolo.distributed.launcher_env import Node, cloud_node, detect_rank_info
from mindyolo.errors import InputError
from mindyolo.io.subprocess import GRACE, describe_exit, die_with_parent, python_command, stop_signals
from mindyolo.runtime.host import free_port

logger = logging.getLogger(__name__)


def _exit_code(returncode: int) -> int:
    if returncode >= 0:
        return returncode
    return 128 - returncode if -returncode in stop_signals() else 1


def _wait(ranks: Sequence["subprocess.Popen[bytes]"]) -> int:
    """Wait for all ranks and return the job's exit code. After a failure, the rest have a short time to follow."""
    while not any(rank.poll() for rank in ranks):
        if all(rank.returncode == 0 for rank in ranks):
            return 0
        time.sleep(0.1)
    failed = next(rank for rank in ranks if rank.returncode)
    deadline = time.monotonic() + 3 * GRACE
    while any(rank.poll() is None for rank in ranks) and time.monotonic() < deadline:
        time.sleep(0.1)
    if failed.returncode < 0 and any(rank.poll() is None for rank in ranks):  # no watchdog had started to say so
        logger.error("Rank %d %s.", ranks.index(failed), describe_exit(failed.returncode))
    return max(_exit_code(rank.returncode or 0) for rank in ranks)


def ranks_to_start(devices: Sequence[int], always: bool = False) -> Node | None:
    """None where a launcher has started this rank, or where one process is enough."""
    node = cloud_node() or Node(1)
    node = replace(node, ranks=len(devices) or node.ranks)
    if detect_rank_info().launcher:
        return None
    return node if always or node.ranks * node.count > 1 else None


def _start_ranks(arguments: Sequence[str], node: Node) -> Iterator["subprocess.Popen[bytes]"]:
    command = python_command("mindyolo.cli", *arguments)
    environment = os.environ | {
        "MINDYOLO_SIZE": str(node.ranks * node.count),
        "MINDYOLO_LOCAL_SIZE": str(node.ranks),
        "MINDYOLO_HOST": node.master_host,
        "MINDYOLO_PORT": str(node.master_port or free_port()),
    }
    first_rank = node.index * node.ranks
    for rank in range(first_rank, first_rank + node.ranks):
        yield subprocess.Popen(
            command,
            env=environment | {"MINDYOLO_RANK": str(rank)},
            preexec_fn=die_with_parent,
            start_new_session=True,  # so that Ctrl-C reaches a rank once: through us
        )


def _is_worth_a_restart(code: int) -> bool:
    """Not after success, wrong input, or a stop signal."""
    return code not in (0, InputError.exit_code) and code <= 128


def run_ranks(
    arguments: Sequence[str], node: Node, max_restarts: int = 0, again: Callable[[], list[str]] = list
) -> int:
    """Run `mindyolo ARGUMENTS` as a node's ranks and return the exit code. `again` gives a restart's arguments."""
    ranks: list[subprocess.Popen[bytes]] = []
    signalled: list[int] = []

    def forward(number: int, frame: object) -> None:
        signalled.append(number)
        for rank in ranks:
            rank.send_signal(number)

    def suspend(number: int, frame: object) -> None:
        for rank in ranks:
            rank.send_signal(signal.SIGSTOP)  # a process with no terminal ignores SIGTSTP
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)  # returns when the job is continued
        signal.signal(number, suspend)
        for rank in ranks:
            rank.send_signal(signal.SIGCONT)

    handlers = {number: signal.signal(number, forward) for number in stop_signals()}
    handlers[signal.SIGTSTP] = signal.signal(signal.SIGTSTP, suspend)
    try:
        for restarts in range(max_restarts + 1):
            try:
                for process in _start_ranks(again() if restarts else arguments, node):
                    ranks.append(process)
                code = _wait(ranks)
            finally:
                while ranks:
                    ranks[-1].kill()
                    ranks.pop().wait()
            if not _is_worth_a_restart(code) or signalled or restarts == max_restarts:
                break
            logger.warning("Restarting all ranks from the last state (%d of %d).", restarts + 1, max_restarts)
        return code
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
