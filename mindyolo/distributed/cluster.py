"""The rendezvous: forms MindSpore's communication group under any launcher."""

import os
import socket
import time
from dataclasses import replace

from mindyolo.distributed.launcher_env import RankInfo, remember_rank_info
from mindyolo.distributed.mpi import share_from_leader
from mindyolo.distributed.scheduler import start_scheduler
from mindyolo.errors import InputError, RunError
from mindyolo.runtime.compat.cluster import is_group_formed, stop_scheduler_heartbeat
from mindyolo.runtime.host import free_port, is_resolvable, own_address, resolve
from mindyolo.runtime.ms import START_TIMEOUT, ms


def run_scheduler() -> None:
    """Be the scheduler that msrun has started. MindSpore ends this process when the ranks have left."""
    ms.set_device("CPU")
    ms.communication.init()


def is_master_host_a_label(rank_info: RankInfo) -> bool:
    """A rank table's `server_id` may be any unique string, and so no host name."""
    if rank_info.launcher != "rank table" or os.environ.get("MASTER_ADDR"):
        return False
    return not is_resolvable(rank_info.master_host)


def _scheduler_host(rank_info: RankInfo) -> str:
    """Rank 0's host, by a name that every rank can reach."""
    if not is_master_host_a_label(rank_info):
        return rank_info.master_host
    if first_node := os.environ.get("VC_WORKER_HOSTS", "").partition(",")[0]:  # in a ModelArts job
        return first_node
    raise InputError(
        f"The rank table calls rank 0's server '{rank_info.master_host}', which is no host name, "
        "and the ranks must reach MindSpore's scheduler there. "
        "Add that server's host_ip to the table, or set MASTER_ADDR on every rank."
    )


def _scheduler_address(rank_info: RankInfo) -> tuple[str, int]:
    if rank_info.master_host and rank_info.master_port:
        return resolve(_scheduler_host(rank_info)), rank_info.master_port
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


def _join_by_scheduler(rank_info: RankInfo, host: str, port: int) -> None:
    """Do what msrun does: rank 0 starts a scheduler, and every rank registers with it."""
    os.environ.update(
        MS_WORKER_NUM=str(rank_info.size),
        MS_WORKER_IP=own_address(rank_info, host),
        MS_SCHED_HOST=host,
        MS_SCHED_PORT=str(port),
        MS_DISABLE_HEARTBEAT="0",  # see stop_scheduler_heartbeat
    )
    os.environ.setdefault("MS_RETRY_INTERVAL_LOWER", "1")  # seconds between polls for the other ranks
    os.environ.setdefault("MS_RETRY_INTERVAL_UPPER", os.environ["MS_RETRY_INTERVAL_LOWER"])
    if rank_info.rank == 0:
        _check_port(host, port)
        start_scheduler(os.environ)
    _wait_for_port(host, port)  # MindSpore's own retries are slow
    remember_rank_info(rank_info)
    os.environ.update(MS_ROLE="MS_WORKER", MS_NODE_ID=str(rank_info.rank))
    ms.communication.init()
    stop_scheduler_heartbeat()


def is_native(launcher: str, target: str) -> bool:
    """Whether MindSpore's own `init()` understands this launcher on this device."""
    if launcher == "rank table":  # later versions read a table only beside a scheduler
        return target == "Ascend" and ms.__version__.startswith("2.7.")
    return launcher == "msrun" or (launcher == "mpirun" and target != "CPU")


def join_cluster(rank_info: RankInfo, target: str) -> RankInfo:
    """Form the group and set the data-parallel context. Returns `rank_info` with the rank that MindSpore settled on."""
    if is_group_formed():
        return replace(rank_info, rank=ms.communication.get_rank())
    if rank_info.launcher != "rank table" or target != "Ascend":
        os.environ.pop("RANK_TABLE_FILE", None)  # MindSpore would follow it in place of the launcher
    if is_native(rank_info.launcher, target):
        ms.communication.init()
    else:
        host, port = _scheduler_address(rank_info)
        rank_info = replace(rank_info, master_host=host)
        _join_by_scheduler(rank_info, host, port)
    if ms.communication.get_group_size() != rank_info.size:
        raise RunError(
            f"{rank_info.launcher} started {rank_info.size} ranks, but MindSpore's group has another number."
        )
    ms.set_auto_parallel_context(parallel_mode="data_parallel", device_num=rank_info.size, gradients_mean=False)
    return replace(rank_info, rank=ms.communication.get_rank())
