"""Ranks and their watchdogs without MindSpore: real processes, joined by socket pairs."""

import json
import socket
import subprocess
import sys

import pytest

from tests.running import ROOT, in_ci

RANK = """
import json, os, signal, sys
from multiprocessing.connection import Connection
from mindyolo.distributed.host_group import HostGroup
from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.errors import InputError, MindYoloError

rank, link, watchdog_link, culprit, timeout = map(int, sys.argv[1:6])
try:
    with HostGroup(RankInfo("devices", rank, 2), timeout, [Connection(link)], [Connection(watchdog_link)]) as group:
        gathered = group.all_gather(10 * rank)
        from_leader = group.on_leader("working", lambda: f"from {rank}")
        group.heartbeat("testing")
        group.explain_sudden_ends("Use less.")
        if rank == culprit:
            exec(sys.argv[6])
        group.all_gather(None)
except MindYoloError as error:
    sys.exit(error.exit_code)
print(json.dumps([gathered, from_leader, "mindspore" in sys.modules]))
"""


def run_two_ranks(culprit=-1, fault="", timeout=60):
    """Each rank's exit code and standard output, and the standard error of both."""
    processes = []
    for rank, ends in enumerate(zip(socket.socketpair(), socket.socketpair(), strict=True)):
        descriptors = [end.fileno() for end in ends]
        arguments = map(str, [rank, *descriptors, culprit, timeout, fault])
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", RANK, *arguments]
        processes.append(subprocess.Popen(command, cwd=ROOT, pass_fds=descriptors, **pipes))
        for end in ends:
            end.close()
    try:
        printed = [process.communicate(timeout=60) for process in processes]
    finally:
        for process in processes:
            process.kill()
    codes = [process.returncode for process in processes]
    return codes, [output for output, _ in printed], "".join(errors for _, errors in printed)


def test_ranks_exchange_values_without_loading_mindspore():
    codes, outputs, errors = run_two_ranks()
    assert codes == [0, 0], errors
    assert [json.loads(output) for output in outputs] == [[[0, 10], "from 0", False]] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("culprit", "fault", "codes", "message"),
    [
        (0, "os.kill(os.getpid(), signal.SIGKILL)", [-9, 1], "Rank 0 ended without warning while testing"),
        (1, "os.kill(os.getpid(), signal.SIGHUP)", [129, -1], "Stopped by SIGHUP, while testing."),
        (1, "raise KeyboardInterrupt", [130, 130], "Stopped by SIGINT, while testing."),
        (1, "os._exit(0)", [1, 0], "Rank 1 ended without warning while testing"),
        (1, "sys.exit(0)", [1, 1], "Rank 1 exited early, while testing"),
        (1, "raise InputError('a bad file')", [2, 2], "Rank 1: a bad file"),
    ],
)
def test_one_message_names_the_rank_that_failed(culprit, fault, codes, message):
    found_codes, _, errors = run_two_ranks(culprit, fault)
    assert found_codes == codes, errors
    (line,) = errors.splitlines()
    assert line.startswith(f"Error: {message}")


@pytest.mark.slow
@pytest.mark.parametrize("culprit", in_ci([0, 1], 1))
def test_a_rank_that_is_suspended_alone_ends_the_job(culprit):
    _, _, errors = run_two_ranks(culprit, "os.kill(os.getpid(), signal.SIGSTOP)", timeout=2)
    assert errors.startswith(f"Error: Rank {culprit} is frozen: no progress for 2 s")
