"""MindSpore's scheduler, for launchers that start none. Rank 0 starts it, and it ends after the last rank.

MindSpore is not safe against a connection that both ends close at once, as they would if it ended with rank 0.
"""

import contextlib
import os
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection

import psutil

from mindyolo.io.subprocess import die_with_parent, parent_connection, start_helper
from mindyolo.runtime.compat.scheduler import serve_as_scheduler

# Seconds for the other ranks to exit after rank 0. A host that is down never closes its connections.
_RANKS_EXIT_TIMEOUT = 10


def start_scheduler(environment: Mapping[str, str]) -> None:
    """`environment` holds MindSpore's variables that describe the cluster."""
    own = {**environment, "MS_ROLE": "MS_SCHED", "MS_DISABLE_HEARTBEAT": "1"}  # a silent rank is not declared dead
    own.pop("RANK_TABLE_FILE", None)  # it would number the ranks anew
    starter, connection = start_helper(__name__, env=own)
    os.dup(connection.fileno())  # open until this process has ended, which is after MindSpore's tear-down
    connection.close()
    starter.wait()


def _has_clients(server: psutil.Process) -> bool:
    return any(link.pid == server.pid and link.status == psutil.CONN_ESTABLISHED for link in psutil.net_connections())


def _end_after_ranks(server: psutil.Process, leader: Connection) -> None:
    leader.poll(None)
    deadline = time.monotonic() + _RANKS_EXIT_TIMEOUT
    with contextlib.suppress(psutil.Error):
        while _has_clients(server) and time.monotonic() < deadline:
            time.sleep(0.1)
    server.kill()
    server.wait()


def main() -> None:
    leader = parent_connection()
    if os.fork():  # rank 0 may be the user's program, which should find no child of ours left running
        os._exit(0)
    if server := os.fork():  # not a thread, because the scheduler holds the GIL
        _end_after_ranks(psutil.Process(server), leader)
    else:
        die_with_parent()
        serve_as_scheduler()
