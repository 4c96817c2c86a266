"""Forms MindSpore's communication group under any launcher."""

import os
import socket
import subprocess
import time
from dataclasses import replace
from datetime import timedelta

from mindyolo.errors import InputError, RunError
from mindyolo.processes import die_with_parent, python_command
from mindyolo.runtime.framework import START_TIMEOUT, ms
from mindyolo.runtime.host import free_port, own_address, resolve
from mindyolo.runtime.layout import Layout
from mindyolo.runtime.leaving import keep_for_good, skip_tear_down
from mindyolo.runtime.mpi import share_from_leader


def run_scheduler() -> None:
    """Be the scheduler of MindSpore's dynamic cluster. MindSpore ends this process when the ranks have left."""
    ms.set_device("CPU")
    ms.communication.init()


def main() -> None:
    die_with_parent()
    run_scheduler()


def _master(layout: Layout) -> tuple[str, int]:
    if layout.master_host and layout.master_port:
        return resolve(layout.master_host), layout.master_port
    if layout.launcher != "mpirun":
        raise InputError("The launcher does not say where rank 0 runs. Set MASTER_ADDR to its address on every rank.")
    offer = f"{own_address(layout, layout.master_host)}:{layout.master_port or free_port()}"
    host, _, port = share_from_leader(offer, layout, START_TIMEOUT).rpartition(":")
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


def has_store() -> bool:
    return hasattr(ms.communication.management, "_init_with_store")


def _join_by_store(layout: Layout, host: str, port: int) -> None:
    """The CPU's quick way, which needs no scheduler process. It is private, and absent from MindSpore 2.7."""
    from mindspore.mint.distributed import TCPStore

    timeout = timedelta(seconds=START_TIMEOUT)
    store = TCPStore(host, port, layout.size, layout.rank == 0, timeout)
    keep_for_good(store)
    ms.communication.management._init_with_store("mccl", timeout, layout.size, layout.rank, store)


def _join_by_scheduler(layout: Layout, host: str, port: int) -> None:
    """Do what msrun does: rank 0 starts a scheduler, and every rank registers with it."""
    os.environ.update(MS_WORKER_NUM=str(layout.size), MS_SCHED_HOST=host, MS_SCHED_PORT=str(port))
    if layout.rank == 0:
        environment = os.environ | {"MS_ROLE": "MS_SCHED"}
        keep_for_good(subprocess.Popen(python_command(__name__), env=environment, start_new_session=True))
        _wait_for_port(host, port)
    os.environ.update(MS_ROLE="MS_WORKER", MS_NODE_ID=str(layout.rank))
    ms.communication.init()


def is_native(launcher: str, target: str) -> bool:
    """Whether MindSpore's own `init()` understands this launcher on this device."""
    return launcher == "msrun" or (launcher, target) in (
        ("mpirun", "Ascend"),
        ("mpirun", "GPU"),
        ("rank table", "Ascend"),
    )


def join_cluster(layout: Layout, target: str) -> Layout:
    """Form the group and set the data-parallel context. Returns `layout` with the rank that MindSpore settled on."""
    if ms.communication.GlobalComm.INITED:
        return replace(layout, rank=ms.communication.get_rank())
    if (layout.launcher, target) != ("rank table", "Ascend"):
        os.environ.pop("RANK_TABLE_FILE", None)  # MindSpore would follow it in place of the launcher
    if is_native(layout.launcher, target):
        ms.communication.init()
    else:
        host, port = _master(layout)
        layout = replace(layout, master_host=host)
        os.environ["MS_WORKER_IP"] = own_address(layout, host)
        if layout.rank:
            _wait_for_port(host, port)  # MindSpore's own retries are slow
        (_join_by_store if target == "CPU" and has_store() else _join_by_scheduler)(layout, host, port)
        skip_tear_down()
    if ms.communication.get_group_size() != layout.size:
        raise RunError(f"{layout.launcher} started {layout.size} ranks, but MindSpore's group has another number.")
    ms.set_auto_parallel_context(parallel_mode="data_parallel", device_num=layout.size, gradients_mean=False)
    return replace(layout, rank=ms.communication.get_rank())
