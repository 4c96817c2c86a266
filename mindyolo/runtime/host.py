"""What this host offers a rank: cores, an address, a terminal."""

import contextlib
import os
import re
import socket
import sys
import time
from pathlib import Path

import psutil

from mindyolo.distributed.launcher_env import LOOPBACK, RankInfo
from mindyolo.errors import InputError
from mindyolo.io.addresses import in_cloud_job

_NAME_WAIT = 300  # seconds; a cloud job's node gets its name only once it has started
_MPI_PROGRAMS = ("mpirun", "mpiexec", "prterun", "prte", "prted", "orterun", "orted")
_CPUS = Path("/sys/devices/system/cpu")


def _mpi_launcher() -> psutil.Process | None:
    """mpirun, or on another host its daemon. The cores that it may use are the job's cores on this host."""
    with contextlib.suppress(psutil.Error):
        return next((parent for parent in psutil.Process().parents() if parent.name() in _MPI_PROGRAMS), None)
    return None


def own_cores(pid: int = 0) -> list[int]:
    """The logical CPUs that a process may run on. By default, this process."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(pid))
    return list(range(os.cpu_count() or 1))


def _physical_core(cpu: int) -> tuple[int, int]:
    """The socket of a logical CPU, and the first of the hardware threads that share its core."""
    topology = _CPUS / f"cpu{cpu}" / "topology"
    try:
        package = (topology / "physical_package_id").read_text()
        siblings = (topology / "thread_siblings_list").read_text()  # "0,96" or "0-1"
    except OSError:
        return 0, cpu
    return int(package), int(re.split("[,-]", siblings)[0])


def widen_affinity(rank_info: RankInfo) -> None:
    """If mpirun has bound this rank to one core, give all its threads the rank's share of the job's cores.

    One core is Open MPI's default. A wider binding is the user's choice, and is kept. The rule looks at the binding
    alone, because mpirun's options cannot be seen from its other hosts.
    """
    launcher = _mpi_launcher() if rank_info.launcher == "mpirun" else None
    if launcher is None:
        return
    own = own_cores()
    if len({_physical_core(cpu) for cpu in own}) > 1:
        return
    job = sorted(own_cores(launcher.pid), key=_physical_core)  # so that a share has whole cores, near each other
    count = len(job) // rank_info.local_size
    if count <= len(own):
        return
    first = rank_info.local_rank * count
    for thread in psutil.Process().threads():
        with contextlib.suppress(OSError):  # the thread has ended, or a cgroup allows none of these cores
            os.sched_setaffinity(thread.id, job[first : first + count])


def core_share(rank_info: RankInfo) -> int:
    """How many cores this rank can keep busy without taking them from the other ranks on its host."""
    launcher = _mpi_launcher() if rank_info.launcher == "mpirun" else None
    own = len(own_cores())
    job = len(own_cores(launcher.pid)) if launcher else own
    return max(min(own, job // rank_info.local_size), 1)


def on_terminal(rank_info: RankInfo) -> bool:
    """Whether a person sees our output. mpirun gives its ranks a terminal even when it writes to a file itself."""
    if rank_info.launcher != "mpirun":
        return sys.stdout.isatty()
    launcher = _mpi_launcher()
    with contextlib.suppress(OSError):
        return launcher is not None and os.readlink(f"/proc/{launcher.pid}/fd/1").startswith(("/dev/pts", "/dev/tty"))
    return False


def is_resolvable(host: str) -> bool:
    try:
        socket.gethostbyname(host)
    except (OSError, UnicodeError):  # the second for a string that no host name could be
        return False
    return True


def resolve(host: str) -> str:
    """The IPv4 address of rank 0's host."""
    timeout = _NAME_WAIT if in_cloud_job() else 0
    deadline = time.monotonic() + timeout
    while True:
        try:
            return socket.gethostbyname(host)
        except (OSError, UnicodeError) as error:
            if time.monotonic() >= deadline:
                raise InputError(
                    f"Rank 0's host '{host}' cannot be resolved ({error}). Set MASTER_ADDR to its address."
                ) from None
        time.sleep(1)


def _default_interface() -> str:
    """The network interface of the default route."""
    with contextlib.suppress(OSError):
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
        return next((route[0] for route in routes if route[1] == "00000000"), "")
    return ""


def own_address(rank_info: RankInfo, master_host: str = "") -> str:
    """The address at which the other ranks reach this one. MS_WORKER_IP overrides the choice."""
    if rank_info.one_host:
        return LOOPBACK
    if chosen := os.environ.get("MS_WORKER_IP"):
        return chosen
    if master_host:
        with socket.socket(type=socket.SOCK_DGRAM) as probe, contextlib.suppress(OSError):  # there may be no route
            probe.connect((resolve(master_host), 1))  # asks the routing table; nothing is sent
            # Many hosts resolve their own name to loopback, which no other host could use.
            address = str(probe.getsockname()[0])
            if not address.startswith("127.") or master_host.startswith("127."):
                return address
    default = _default_interface()
    states = psutil.net_if_stats()
    for name, addresses in sorted(psutil.net_if_addrs().items(), key=lambda item: item[0] != default):
        for entry in addresses:
            if entry.family == socket.AF_INET and not entry.address.startswith("127.") and states[name].isup:
                return entry.address
    return LOOPBACK


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
