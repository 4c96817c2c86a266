"""The cores that a rank runs on under mpirun."""

import json
import os
import sys
import types

import psutil
import pytest

from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.runtime import host
from tests.running import EAGER, ROOT, hook, in_ci, program, run, train_command

SECOND_OF_TWO = RankInfo("mpirun", rank=1, size=2, local_rank=1, local_size=2)
LAUNCHER = -1  # its process id


@pytest.fixture
def widened(monkeypatch, tmp_path):
    """A host of 16 logical CPUs. Even cores are on socket 0, odd ones on socket 1, and CPU n shares a core with n+8."""
    for cpu in range(16):
        topology = tmp_path / f"cpu{cpu}" / "topology"
        topology.mkdir(parents=True)
        (topology / "physical_package_id").write_text(f"{cpu % 2}\n")
        (topology / "thread_siblings_list").write_text(f"{cpu % 8},{cpu % 8 + 8}\n")
    affinity = {}
    monkeypatch.setattr(host, "_CPUS", tmp_path)
    monkeypatch.setattr(host, "_mpi_launcher", lambda: types.SimpleNamespace(pid=LAUNCHER))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(affinity[pid or os.getpid()]))
    monkeypatch.setattr(os, "sched_setaffinity", affinity.__setitem__)

    def widen(bound, job=range(16), rank_info=SECOND_OF_TWO):
        affinity.update({os.getpid(): bound, LAUNCHER: job})
        host.widen_affinity(rank_info)
        return host.own_cores(), host.core_share(rank_info)

    return widen


@pytest.mark.parametrize("bound", [[1], [1, 9]], ids=["hardware thread", "core"])
def test_a_rank_on_one_core_gets_its_share_as_whole_cores_of_one_socket(widened, bound):
    assert widened(bound) == ([1, 3, 5, 7, 9, 11, 13, 15], 8)


def test_the_share_is_of_the_launchers_cores(widened):
    assert widened([1], job=[0, 2, 8, 10]) == ([2, 10], 2)


def test_a_host_that_hides_its_topology_is_shared_in_order(widened, monkeypatch, tmp_path):
    monkeypatch.setattr(host, "_CPUS", tmp_path / "absent")
    assert widened([1]) == (list(range(8, 16)), 8)


def test_a_binding_to_several_cores_is_kept(widened):
    assert widened([2, 3]) == ([2, 3], 2)


def test_an_unbound_rank_stays_unbound_and_counts_its_share(widened):
    assert widened(range(16)) == (list(range(16)), 8)


def test_a_rank_stays_bound_when_ranks_outnumber_cores(widened):
    assert widened([1], rank_info=RankInfo("mpirun", 1, 32, 1, 32)) == ([1], 1)


def test_the_binding_of_another_launcher_is_kept(widened):
    assert widened([1], rank_info=RankInfo("slurm", 1, 2, 1, 2)) == ([1], 1)


@pytest.fixture
def cores():
    if len(allowed := psutil.Process().cpu_affinity()) < 2:
        pytest.skip("needs two cores")
    return allowed


def bound_rank():
    return [program("mpirun"), "--allow-run-as-root", "--bind-to", "hwthread", "-n", 1]


@pytest.mark.slow
def test_every_thread_and_worker_of_a_bound_rank_gets_the_jobs_cores(shapes, tmp_path, cores):
    flags = [*EAGER, "--epochs", 1, "--limit_train_batches", 1, "--data.num_parallel_workers", 1, *hook("Affinity")]
    run([*bound_rank(), *train_command(shapes, tmp_path / "run", *flags)])
    found = json.loads((tmp_path / "run" / "affinity.json").read_text())
    assert found["workers"] == [cores]
    assert {tuple(thread) for thread in found["threads"]} == {tuple(cores)}


# Starts a thread, as a user's program may have. Then reports its cores and the main thread's when MindSpore is loaded.
AT_MINDSPORES_IMPORT = """
import os, sys, threading, mindyolo, mindyolo.cli
early = threading.Thread(target=threading.Event().wait, daemon=True)
early.start()
def report(event, arguments):
    starts_doctor = event == "subprocess.Popen" and "doctor" in str(arguments[1])  # that child loads it, on our cores
    if starts_doctor or (event == "import" and arguments[0] == "mindspore"):
        print(*(sorted(os.sched_getaffinity(thread)) for thread in (0, early.native_id)), flush=True)
        os._exit(0)
sys.addaudithook(report)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    in_ci(
        [
            "mindyolo.cli.main(['eval', '--weight', 'w.ckpt'])",
            "mindyolo.cli.main(['doctor', '--report', sys.argv[1]])",
            "mindyolo.train('yolov5n')",
            "mindyolo.evaluate('w.ckpt')",
            "mindyolo.predict('w.ckpt', 'photos')",
            "mindyolo.export('w.ckpt')",
            "mindyolo.load('w.ckpt')",
        ],
        "mindyolo.cli.main(['eval', '--weight', 'w.ckpt'])",
        "mindyolo.train('yolov5n')",
        "mindyolo.load('w.ckpt')",
    ),
)
def test_every_entry_point_widens_all_threads_before_mindspore_loads(call, cores, tmp_path):
    output = run([*bound_rank(), sys.executable, "-c", AT_MINDSPORES_IMPORT + call, tmp_path / "report"], cwd=ROOT)
    assert output.splitlines()[-1] == f"{cores} {cores}"
