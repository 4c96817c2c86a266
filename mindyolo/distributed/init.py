"""Starts this process's part of a job: device, MindSpore's group, then the host-side group."""

import os
import secrets
import socket
import struct
from dataclasses import replace
from multiprocessing.connection import Connection

import numpy as np

from mindyolo.config.settings import DeviceSettings
from mindyolo.distributed import transport
from mindyolo.distributed.cluster import is_master_host_a_label, join_cluster
from mindyolo.distributed.heartbeat import WARM_UP
from mindyolo.distributed.host_group import HostGroup
from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.distributed.rank_table import export_as_template_1
from mindyolo.distributed.shutdown import guard_exit
from mindyolo.runtime.collectives import from_leader
from mindyolo.runtime.device import select_device
from mindyolo.runtime.host import own_address, resolve
from mindyolo.runtime.ms import START_TIMEOUT

# Rank 0's address, the port for the ranks, the port for their watchdogs, and the job's secret.
_RENDEZVOUS = struct.Struct(f"!4sHH{transport.TOKEN_BYTES}s")


def _broadcast_on_device(message: bytes, rank_info: RankInfo, hang_timeout: float) -> bytes:
    """Rank 0's bytes, on every rank. MindSpore's group is the one channel that every launcher gives us."""
    values = np.frombuffer(message, np.uint8).astype(np.float32)
    # The watchdogs are not connected yet, so each watches only its own rank.
    with HostGroup(replace(rank_info, size=1), max(hang_timeout, START_TIMEOUT)) as alone:
        alone.heartbeat("waiting for the other ranks in the first all-reduce", WARM_UP)
        shared = from_leader(values, rank_info.rank)
    return shared.astype(np.uint8).tobytes()


def _accept_ranks(rank_info: RankInfo, hang_timeout: float) -> tuple[list[Connection], list[Connection]]:
    """On rank 0: the connections to the other ranks, and those to their watchdogs."""
    master_host = "" if is_master_host_a_label(rank_info) else rank_info.master_host  # "" follows the default route
    host = resolve(own_address(rank_info, master_host))
    token = secrets.token_bytes(transport.TOKEN_BYTES)
    with (
        socket.create_server((host, 0), backlog=rank_info.size) as rank_server,
        socket.create_server((host, 0), backlog=rank_info.size) as watchdog_server,
    ):
        rank_port = rank_server.getsockname()[1]
        watchdog_port = watchdog_server.getsockname()[1]
        message = _RENDEZVOUS.pack(socket.inet_aton(host), rank_port, watchdog_port, token)
        _broadcast_on_device(message, rank_info, hang_timeout)
        rank_links = transport.accept_ranks(rank_server, rank_info.size, token, START_TIMEOUT)
        watchdog_links = transport.accept_ranks(watchdog_server, rank_info.size, token, START_TIMEOUT)
    return rank_links, watchdog_links


def _connect_to_leader(rank_info: RankInfo, hang_timeout: float) -> tuple[list[Connection], list[Connection]]:
    """On the other ranks: the connection to rank 0, and that to its watchdog."""
    message = _broadcast_on_device(bytes(_RENDEZVOUS.size), rank_info, hang_timeout)
    address, rank_port, watchdog_port, token = _RENDEZVOUS.unpack(message)
    host = socket.inet_ntoa(address)
    rank_link = transport.connect(host, rank_port, rank_info.rank, token, START_TIMEOUT)
    watchdog_link = transport.connect(host, watchdog_port, rank_info.rank, token, START_TIMEOUT)
    return [rank_link], [watchdog_link]


def _open_group(rank_info: RankInfo, hang_timeout: float) -> HostGroup:
    connect = _accept_ranks if rank_info.rank == 0 else _connect_to_leader
    rank_links, watchdog_links = connect(rank_info, hang_timeout)
    group = HostGroup(rank_info, hang_timeout, rank_links, watchdog_links, on_failure=guard_exit)
    if rank_info.launcher == "msrun":  # it does not say how many ranks share a host
        hosts = group.all_gather(socket.gethostname())
        own_host = hosts[rank_info.rank]
        local_rank = hosts[: rank_info.rank].count(own_host)
        group.rank_info = replace(rank_info, local_rank=local_rank, local_size=hosts.count(own_host))
    return group


def init_ranks(settings: DeviceSettings, hang_timeout: float, rank_info: RankInfo) -> tuple[str, HostGroup]:
    """Return the kind of device, and the group of ranks."""
    if rank_info.launcher == "rank table" and "RANK_TABLE_FILE" in os.environ:  # an earlier job may have unset it
        export_as_template_1(rank_info.rank)
    target = select_device(settings, rank_info)
    if rank_info.size == 1:
        return target, HostGroup(rank_info, hang_timeout)
    rank_info = join_cluster(rank_info, target)
    return target, _open_group(rank_info, hang_timeout)
