"""Tells every rank of an mpirun job where rank 0 listens, with no mpi4py and no shared disk."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.errors import RunError
from mindyolo.io.files import write_atomic
from mindyolo.io.subprocess import die_with_parent, python_command

_LIBRARY = "libmpi.so.40"


def _find_library() -> str:
    for prefix in (os.environ.get("OPAL_PREFIX", sys.prefix), sys.prefix):
        path = Path(prefix, "lib", _LIBRARY)
        if path.exists():
            return str(path)
    return _LIBRARY


def main() -> None:
    """Broadcast rank 0's argument and print it. A process of its own keeps MPI's threads out of the trainer."""
    die_with_parent()
    mpi = ctypes.CDLL(_find_library(), ctypes.RTLD_GLOBAL)
    byte = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_byte"))
    world = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))
    message = ctypes.create_string_buffer(sys.argv[1].encode(), 300)
    mpi.MPI_Init(None, None)
    mpi.MPI_Bcast(message, len(message), byte, 0, world)
    mpi.MPI_Finalize()
    print(message.value.decode())


def share_from_leader(message: str, rank_info: RankInfo, timeout: float) -> str:
    """Return rank 0's `message` on every rank."""
    folder = os.environ.get("PMIX_SERVER_TMPDIR")  # mpirun removes it with the job
    if rank_info.one_host and folder:
        job = os.environ.get("PMIX_NAMESPACE", "job").replace("/", "_")
        path = Path(folder, f"mindyolo-{job}.address")
        deadline = time.monotonic() + timeout
        if rank_info.rank == 0:
            write_atomic(path, message)
        while not path.exists():
            if time.monotonic() > deadline:
                raise RunError(f"Rank 0 did not start within {timeout:.0f} s.")
            time.sleep(0.05)
        return path.read_text()
    try:
        done = subprocess.run(python_command(__name__, message), capture_output=True, text=True, timeout=timeout)
        if done.returncode == 0:
            return done.stdout.split()[-1]
        cause = done.stderr.strip().rpartition("\n")[2]
    except subprocess.TimeoutExpired:
        cause = f"no answer in {timeout:.0f} s"
    raise RunError(
        f"Rank 0's address could not be shared through Open MPI ({cause}). "
        "Name it yourself: mpirun -x MASTER_ADDR=<its address> -x MASTER_PORT=<a free port> ..."
    )
