"""Starts this process's part of a job: device, MindSpore's group, then the host-side group."""

import os
import secrets
import socket
import struct
from dataclasses import replace

import numpy as np

from mindyolo.config.schema import Config
from mindyolo.distributed import transport
from mindyolo.distributed.cluster import join_cluster
from mindyolo.distributed.heartbeat import WARM_UP
from mindyolo.distributed.host_group import HostGroup
from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.distributed.rank_table import export_as_template_1
from mindyolo.runtime.collectives import from_leader
from mindyolo.runtime.device import select_device
from mindyolo.runtime.host import is_resolvable, own_address, resolve
from mindyolo.runtime.ms import START_TIMEOUT

_INVITATION = struct.Struct(f"!4sHH{transport.TOKEN_BYTES}s")  # address, the ranks' port, the watchdogs' port, secret


def _leader_address(rank_info: RankInfo) -> str:
    """Where rank 0 listens. A rank table's name for its host may be a mere label; then the default route decides."""
    from_table = rank_info.launcher == "rank table" and not os.environ.get("MASTER_ADDR")
    name = "" if from_table and not is_resolvable(rank_info.master_host) else rank_info.master_host
    return resolve(own_address(rank_info, name))


def _open_group(rank_info: RankInfo, timeout: float) -> HostGroup:
    """Rank 0 listens on free ports and announces them through the one channel that every launcher gives us."""
    invitation = bytes(_INVITATION.size)
    servers = []
    if rank_info.rank == 0:
        host = _leader_address(rank_info)
        servers = [socket.create_server((host, 0), backlog=rank_info.size) for _ in range(2)]
        ports = [server.getsockname()[1] for server in servers]
        invitation = _INVITATION.pack(socket.inet_aton(host), *ports, secrets.token_bytes(transport.TOKEN_BYTES))
    with HostGroup(replace(rank_info, size=1), max(timeout, START_TIMEOUT)) as alone:  # no watchdog has peers yet
        alone.heartbeat("waiting for the other ranks in the first all-reduce", WARM_UP)
        shared = from_leader(np.frombuffer(invitation, np.uint8).astype(np.float32), rank_info.rank)
    address, *ports, token = _INVITATION.unpack(shared.astype(np.uint8).tobytes())
    if rank_info.rank == 0:
        links = [transport.accept_ranks(server, rank_info.size, token, START_TIMEOUT) for server in servers]
        for server in servers:
            server.close()
    else:
        links = [
            [transport.connect(socket.inet_ntoa(address), port, rank_info.rank, token, START_TIMEOUT)] for port in ports
        ]
    group = HostGroup(rank_info, timeout, *links)
    if rank_info.launcher == "msrun":  # it does not tell how many ranks share a host
        hosts = group.all_gather(socket.gethostname())
        own = hosts[rank_info.rank]
        group.rank_info = replace(rank_info, local_rank=hosts[: rank_info.rank].count(own), local_size=hosts.count(own))
    return group


def start_job(config: Config, rank_info: RankInfo) -> tuple[str, HostGroup]:
    """Return the kind of device, and the group of ranks."""
    if rank_info.launcher == "rank table" and "RANK_TABLE_FILE" in os.environ:  # an earlier job may have unset it
        export_as_template_1(rank_info.rank)
    target = select_device(config, rank_info)
    if rank_info.size == 1:
        return target, HostGroup(rank_info, config.hang_timeout)
    return target, _open_group(join_cluster(rank_info, target), config.hang_timeout)
