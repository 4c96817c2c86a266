"""Starts this process's part of a job: device, MindSpore's group, then the host-side group."""

import os
import secrets
import socket
import struct
from dataclasses import replace

import numpy as np

from mindyolo.config.schema import Config
from mindyolo.runtime import watchdog, wire
from mindyolo.runtime.cluster import join_cluster
from mindyolo.runtime.collectives import from_leader
from mindyolo.runtime.device import select_device
from mindyolo.runtime.framework import START_TIMEOUT
from mindyolo.runtime.group import Group
from mindyolo.runtime.host import is_resolvable, own_address, resolve
from mindyolo.runtime.layout import Layout
from mindyolo.runtime.rank_table import export_as_template_1

_INVITATION = struct.Struct(f"!4sHH{wire.TOKEN_BYTES}s")  # address, the ranks' port, the watchdogs' port, secret


def _leader_address(layout: Layout) -> str:
    """Where rank 0 listens. A rank table's name for its host may be a mere label; then the default route decides."""
    from_table = layout.launcher == "rank table" and not os.environ.get("MASTER_ADDR")
    name = "" if from_table and not is_resolvable(layout.master_host) else layout.master_host
    return resolve(own_address(layout, name))


def _open_group(layout: Layout, timeout: float) -> Group:
    """Rank 0 listens on free ports and announces them through the one channel that every launcher gives us."""
    invitation, servers = bytes(_INVITATION.size), []
    if layout.rank == 0:
        host = _leader_address(layout)
        servers = [socket.create_server((host, 0), backlog=layout.size) for _ in range(2)]
        ports = [server.getsockname()[1] for server in servers]
        invitation = _INVITATION.pack(socket.inet_aton(host), *ports, secrets.token_bytes(wire.TOKEN_BYTES))
    with Group(replace(layout, size=1), max(timeout, START_TIMEOUT)) as alone:  # no watchdog has peers yet
        alone.doing("waiting for the other ranks in the first all-reduce", watchdog.WARM_UP)
        shared = from_leader(np.frombuffer(invitation, np.uint8).astype(np.float32), layout.rank)
    address, *ports, token = _INVITATION.unpack(shared.astype(np.uint8).tobytes())
    if layout.rank == 0:
        links = [wire.accept_ranks(server, layout.size, token, START_TIMEOUT) for server in servers]
        for server in servers:
            server.close()
    else:
        links = [[wire.connect(socket.inet_ntoa(address), port, layout.rank, token, START_TIMEOUT)] for port in ports]
    group = Group(layout, timeout, *links)
    if layout.launcher == "msrun":  # it does not tell how many ranks share a host
        hosts = group.all_gather(socket.gethostname())
        own = hosts[layout.rank]
        group.layout = replace(layout, local_rank=hosts[: layout.rank].count(own), local_size=hosts.count(own))
    return group


def start_job(config: Config, layout: Layout) -> tuple[str, Group]:
    """Return the kind of device, and the group of ranks."""
    if layout.launcher == "rank table" and "RANK_TABLE_FILE" in os.environ:  # an earlier job may have unset it
        export_as_template_1(layout.rank)
    target = select_device(config, layout)
    if layout.size == 1:
        return target, Group(layout, config.hang_timeout)
    return target, _open_group(join_cluster(layout, target), config.hang_timeout)
