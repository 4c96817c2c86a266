"""Forms MindSpore's communication group under any launcher."""

import ctypes
import os
import socket
import time
from dataclasses import replace
from pathlib import Path

from mindyolo.distributed.launcher_env import RankInfo, keep_layout
from mindyolo.distributed.mpi import share_from_leader
from mindyolo.distributed.scheduler import start_scheduler
from mindyolo.errors import InputError, RunError
from mindyolo.runtime.host import free_port, is_resolvable, own_address, resolve
from mindyolo.runtime.ms import START_TIMEOUT, ms


def run_scheduler() -> None:
    """Be the scheduler that msrun has started. MindSpore ends this process when the ranks have left."""
    ms.set_device("CPU")
    ms.communication.init()


def _leader_host(rank_info: RankInfo) -> str:
    """A rank table's `server_id` may be a mere label, but every rank must reach the scheduler on rank 0's host."""
    if rank_info.launcher != "rank table" or os.environ.get("MASTER_ADDR") or is_resolvable(rank_info.master_host):
        return rank_info.master_host
    if first_node := os.environ.get("VC_WORKER_HOSTS", "").partition(",")[0]:  # in a ModelArts job
        return first_node
    raise InputError(
        f"The rank table calls rank 0's server '{rank_info.master_host}', which is no host name, "
        "and the ranks must reach "
        "MindSpore's scheduler there. Add that server's host_ip to the table, or set MASTER_ADDR on every rank."
    )


def _master(rank_info: RankInfo) -> tuple[str, int]:
    if rank_info.master_host and rank_info.master_port:
        return resolve(_leader_host(rank_info)), rank_info.master_port
    if rank_info.launcher != "mpirun":
        raise InputError("The launcher does not say where rank 0 runs. Set MASTER_ADDR to its address on every rank.")
    offer = f"{own_address(rank_info, rank_info.master_host)}:{rank_info.master_port or free_port()}"
    host, _, port = share_from_leader(offer, rank_info, START_TIMEOUT).rpartition(":")
    return host, int(port)


def _wait_for_port(host: str, port: int) -> None:
    deadline = time.monotonic() + START_TIMEOUT
    while True:
        try:
            socket.create_connection((host, port), timeout=5).close()
            return
        except OSError as error:
            if time.monotonic() > deadline:
                raise RunError(f"Rank 0 cannot be reached at {host}:{port} ({error}). Check MASTER_ADDR.") from None
            time.sleep(0.1)


def _check_port(host: str, port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            raise InputError(
                f"Rank 0 cannot listen at {host}:{port} ({error.strerror}). "
                "Set MASTER_ADDR to an address of its host, and MASTER_PORT to a free port."
            ) from None


class _SharedPointer(ctypes.Structure):
    """C++'s `shared_ptr` as a return value. The third field makes it too large for registers, as C++ treats it."""

    _fields_ = [(name, ctypes.c_void_p) for name in ("target", "counter", "unused")]


def _stop_talking_to_scheduler() -> None:
    """End this rank's heartbeat, and leave out its sign-off at exit. The rest of MindSpore's tear-down is unchanged.

    The heartbeat kills a rank that outlives the scheduler, and the watchdog already finds failed ranks.
    The sign-off, and MS_DISABLE_HEARTBEAT too, free a connection as soon as its answer has come. The thread that
    received the answer may still be reading from it, and then the rank dies of SIGSEGV.
    """
    library = ctypes.CDLL(str(Path(ms.__file__).with_name("lib") / "libmindspore_cluster.so"))
    cluster_context = "_ZN9mindspore11distributed7cluster14ClusterContext"
    instance = library[f"{cluster_context}8instanceEv"]
    instance.restype = _SharedPointer
    library[f"{cluster_context}22StopThreadsOnExceptionEv"](ctypes.c_void_p(instance().target))
    ms._c_expression.set_cluster_exit_with_exception()


def _join_by_scheduler(rank_info: RankInfo, host: str, port: int) -> None:
    """Do what msrun does: rank 0 starts a scheduler, and every rank registers with it."""
    os.environ.update(
        MS_WORKER_NUM=str(rank_info.size),
        MS_WORKER_IP=own_address(rank_info, host),
        MS_SCHED_HOST=host,
        MS_SCHED_PORT=str(port),
        MS_DISABLE_HEARTBEAT="0",  # see _stop_talking_to_scheduler
    )
    os.environ.setdefault("MS_RETRY_INTERVAL_LOWER", "1")  # seconds between a rank's questions whether all have come
    os.environ.setdefault("MS_RETRY_INTERVAL_UPPER", os.environ["MS_RETRY_INTERVAL_LOWER"])
    if rank_info.rank == 0:
        _check_port(host, port)
        start_scheduler(os.environ)
    _wait_for_port(host, port)  # MindSpore's own retries are slow
    keep_layout(rank_info)
    os.environ.update(MS_ROLE="MS_WORKER", MS_NODE_ID=str(rank_info.rank))
    ms.communication.init()
    _stop_talking_to_scheduler()


def is_native(launcher: str, target: str) -> bool:
    """Whether MindSpore's own `init()` understands this launcher on this device."""
    if launcher == "rank table":  # later versions read a table only beside a scheduler
        return target == "Ascend" and ms.__version__.startswith("2.7.")
    return launcher == "msrun" or (launcher == "mpirun" and target != "CPU")


def join_cluster(rank_info: RankInfo, target: str) -> RankInfo:
    """Form the group and set the data-parallel context. Returns `rank_info` with the rank that MindSpore settled on."""
    if ms.communication.GlobalComm.INITED:
        return replace(rank_info, rank=ms.communication.get_rank())
    if (rank_info.launcher, target) != ("rank table", "Ascend"):
        os.environ.pop("RANK_TABLE_FILE", None)  # MindSpore would follow it in place of the launcher
    if is_native(rank_info.launcher, target):
        ms.communication.init()
    else:
        host, port = _master(rank_info)
        rank_info = replace(rank_info, master_host=host)
        _join_by_scheduler(rank_info, host, port)
    if ms.communication.get_group_size() != rank_info.size:
        raise RunError(
            f"{rank_info.launcher} started {rank_info.size} ranks, but MindSpore's group has another number."
        )
    ms.set_auto_parallel_context(parallel_mode="data_parallel", device_num=rank_info.size, gradients_mean=False)
    return replace(rank_info, rank=ms.communication.get_rank())
