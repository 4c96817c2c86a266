import pytest

from mindyolo.distributed.launcher_env import detect_rank_info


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
    assert tuple(vars(detect_rank_info(environment)).values())[:6] == expected
