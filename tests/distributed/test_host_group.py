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


SUSPEND = """
import subprocess, psutil
own = [os.getpid(), *(child.pid for child in psutil.Process().children() if {with_watchdog})]
pids = " ".join(map(str, own))
subprocess.run(f"sleep 0.5; kill -STOP {{pids}}; sleep 3.5; kill -CONT {{pids}}", shell=True)
group.heartbeat("testing again")
"""


@pytest.mark.slow
@pytest.mark.parametrize("culprit", in_ci([0, 1], 1))
def test_the_job_waits_for_a_suspended_rank_names_it_and_still_finds_a_hang(culprit):
    fault = SUSPEND.format(with_watchdog=False) + "import time; time.sleep(600)"
    _, _, errors = run_two_ranks(culprit, fault, timeout=2)
    warning, error = errors.splitlines()
    assert warning.startswith(f"Warning: Rank {culprit} is suspended")
    assert error.startswith(f"Error: Rank {culprit} hangs: no progress for 2 s while testing again")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_time_in_which_the_watchdog_was_suspended_too_is_no_hang():
    codes, _, errors = run_two_ranks(0, SUSPEND.format(with_watchdog=True), timeout=3)
    assert codes == [0, 0], errors
