"""A program that calls the API on several ranks ends in its own way, and MindSpore's tear-down runs."""

import socket
import sys

import pytest

from mindyolo.runtime.host import free_port
from tests.running import ROOT, TINY, Job

pytestmark = pytest.mark.slow


def slurm_rank(script, rank, port, *arguments):
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "localhost", "MASTER_PORT": str(port)}
    task = {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank), "GLOG_v": "3"}  # shows MindSpore's errors
    return Job([sys.executable, script, *arguments], ROOT, step | task)


def two_ranks(script, text, *arguments):
    script.write_text(text)
    port = free_port()
    return [slurm_rank(script, rank, port, *arguments) for rank in range(2)]


USERS_PROGRAM = """
import atexit, ctypes, os, sys, time, psutil, mindyolo
os.environ["MS_HEARTBEAT_RETRY_TIMEOUT"] = "1"
config, data, folder = sys.argv[1:]
rank, libc = int(os.environ["SLURM_PROCID"]), ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
libc["__cxa_atexit"](libc.puts, ctypes.c_void_p(libc.strdup(b"native destructor")), None)
atexit.register(print, "exit handler", flush=True)

settings = {"data": data, "save_dir": folder, "ms_jit": False}
result = mindyolo.train(config, epochs=1, limit_train_batches=1, **settings)
mindyolo.evaluate(result.weights, **settings)
assert not psutil.Process().children()

def scheduler_listens():
    port = int(os.environ["MASTER_PORT"])
    return any(link.laddr.port == port and link.status == "LISTEN" for link in psutil.net_connections())

if rank == 1:
    while scheduler_listens():
        time.sleep(0.2)
    time.sleep(4)  # a heartbeat would have given up by now
sys.exit(7 + rank)
"""


def test_a_users_program_keeps_its_exit_and_may_outlive_rank_0_and_the_scheduler(shapes, tmp_path):
    first, second = two_ranks(tmp_path / "program.py", USERS_PROGRAM, TINY, shapes, tmp_path)
    assert second.finish(8) == "exit handler\nnative destructor\n"
    output = first.finish(7)
    assert output.endswith("exit handler\nnative destructor\n") and "[" not in output  # MindSpore's lines have brackets
    assert output.count("2 ranks under slurm") == 2


FAILING_PROGRAM = """
import sys
from mindyolo.config.load import load_config
from mindyolo.errors import MindYoloError
from mindyolo.runtime.collectives import all_reduce_op
from mindyolo.runtime.compile import Compiler
from mindyolo.runtime.ms import Tensor, nn
from mindyolo.distributed.init import start_job
from mindyolo.distributed.launcher_env import detect_rank_info

class Sum(nn.Cell):
    def __init__(self):
        super().__init__()
        self.sum = all_reduce_op()

    def construct(self, values):
        return self.sum(values)

_, group = start_job(load_config(sys.argv[1]), detect_rank_info())
try:
    with group:
        if group.rank == 0:
            pending = Compiler()(Sum())(Tensor([1.0]))
        group.broadcast()
        if group.rank == 1:
            raise ValueError("a planted fault")
except MindYoloError:
    print("caught")
sys.exit(5)
"""


def test_a_rank_does_not_wait_at_exit_for_a_collective_that_the_failed_rank_never_joined(tmp_path):
    stuck, failed = two_ranks(tmp_path / "program.py", FAILING_PROGRAM, TINY)
    assert "caught" in stuck.finish(1, timeout=90)
    assert "caught" in failed.finish(5)


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        output = slurm_rank(ROOT / "train.py", 0, port, "--config", TINY).finish(2, timeout=90)
    assert f"cannot listen at 127.0.0.1:{port}" in output and "MASTER_PORT" in output
