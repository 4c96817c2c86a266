import os

import pytest

from mindyolo.config.loading import load_config
from mindyolo.errors import InputError
from mindyolo.runtime import cluster, device
from mindyolo.runtime.framework import ms
from mindyolo.runtime.layout import Layout, detect_layout


def mpi(rank, size, local_rank, local_size):
    values = {"RANK": rank, "SIZE": size, "LOCAL_RANK": local_rank, "LOCAL_SIZE": local_size}
    return {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in values.items()}


SLURM = {"SLURM_PROCID": "9", "SLURM_NTASKS": "11", "SLURM_LOCALID": "1", "SLURM_NODEID": "2", "SLURM_JOB_ID": "7"}
STEP = {"SLURM_STEP_ID": "0", "SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_STEP_NODELIST": "gpu[03-04,09],cpu1"}
MSRUN = {"MS_ROLE": "MS_WORKER", "MS_WORKER_NUM": "8", "RANK_ID": "3", "DEVICE_ID": "3", "MS_SCHED_HOST": "127.0.0.1"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, ("", 0, 1, 0, 1, "")),
        (SLURM, ("", 0, 1, 0, 1, "")),  # a batch script, not srun
        (SLURM | STEP, ("slurm", 9, 11, 1, 3, "gpu03")),
        (SLURM | STEP | mpi(5, 16, 1, 4), ("mpirun", 5, 16, 1, 4, "")),
        (mpi(5, 16, 1, 4) | {"MASTER_ADDR": "first"}, ("mpirun", 5, 16, 1, 4, "first")),
        (SLURM | STEP | MSRUN, ("msrun", 3, 8, 3, 8, "127.0.0.1")),
    ],
)
def test_launchers(environment, expected):
    assert tuple(vars(detect_layout(environment)).values())[:6] == expected


@pytest.fixture
def accelerator(monkeypatch):
    """Stands in for a host with four devices of one kind, and records MindSpore's set-up calls."""
    calls = []

    def with_devices(kind):
        monkeypatch.setattr(device, "_count", lambda target: 4 * (target == kind))
        return calls

    monkeypatch.setattr(device, "_selected", [])
    monkeypatch.setattr(os, "environ", dict(os.environ, RANK_TABLE_FILE="table.json"))
    monkeypatch.setattr(ms, "set_device", lambda *choice: calls.append(choice))
    monkeypatch.setattr(ms, "set_auto_parallel_context", lambda **keys: calls.append(keys["parallel_mode"]))
    monkeypatch.setattr(ms.communication, "init", lambda: calls.append(("init", "RANK_TABLE_FILE" in os.environ)))
    monkeypatch.setattr(ms.communication, "get_rank", lambda: 1)
    monkeypatch.setattr(ms.communication, "get_group_size", lambda: 2)
    monkeypatch.setattr(cluster, "_wait_for_port", lambda host, port: None)
    return with_devices


@pytest.mark.parametrize(
    ("kind", "layout", "flags", "device_id", "role"),
    [
        ("Ascend", Layout("mpirun", 1, 2, 1, 2), {}, 1, None),
        ("GPU", Layout("mpirun", 1, 2, 1, 2), {"devices": [0, 3]}, 3, None),
        ("Ascend", Layout("rank table", 1, 2, 1, 2, device_id=2), {}, 2, None),
        ("Ascend", Layout("msrun", 1, 2, 1, 2), {}, None, None),
        ("GPU", Layout("slurm", 1, 2, 1, 2, "127.0.0.1", 9), {}, 1, "MS_WORKER"),
    ],
)
def test_accelerators_are_set_up_in_mindspores_order(accelerator, kind, layout, flags, device_id, role):
    calls = accelerator(kind)
    assert device.select_device(load_config("yolov5n", flags), layout) == kind
    cluster.join_cluster(layout, kind)
    assert calls == [(kind, device_id), ("init", layout.launcher == "rank table"), "data_parallel"]
    assert (os.environ.get("MS_ROLE"), os.environ["HCCL_CONNECT_TIMEOUT"]) == (role, "7200")


def test_more_ranks_than_devices_is_an_error(accelerator):
    accelerator("GPU")
    with pytest.raises(InputError, match="needs GPU device 5, but its host has 4"):
        device.select_device(load_config("yolov5n"), Layout("mpirun", 5, 8, 5, 8))
