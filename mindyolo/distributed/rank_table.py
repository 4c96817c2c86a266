"""Reads HCCL's rank table, in both of Huawei's templates."""

import atexit
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mindyolo.errors import InputError


@dataclass(frozen=True)
class RankTable:
    path: Path
    text: str
    servers: list[dict[str, Any]]
    """The `server_list` of template 1, whichever template the file has."""
    ranks: list[list[int]]
    """The ranks of each server."""
    pods: dict[str, list[int]]
    """The ranks of each `pod_name`. Only template 2 has pods."""

    def server_of(self, rank: int) -> int:
        for index, ranks in enumerate(self.ranks):
            if rank in ranks:
                return index
        raise _unusable(self.path, f"it does not list rank {rank}")

    def host_of(self, rank: int) -> str:
        """This may be no host name: `server_id` can be any unique string."""
        server = self.servers[self.server_of(rank)]
        return str(server.get("container_ip") or server.get("host_ip") or server.get("server_id", ""))

    def rank_of_pod(self, name: str, device: int | None) -> int | None:
        """With template 2, RANK_ID may name a pod. `device` counts that pod's devices from 0."""
        ranks = self.pods.get(name, [])
        if len(ranks) == 1:
            return ranks[0]
        if not ranks or name.isdecimal():  # to MindSpore, a number is a rank
            return None
        if device is None or not 0 <= device < len(ranks):
            raise InputError(
                f"RANK_ID names the pod {name}, which has {len(ranks)} devices in the rank table {self.path}. "
                f"Set ASCEND_DEVICE_ID to a number from 0 to {len(ranks) - 1}, or RANK_ID to the rank's number."
            )
        return ranks[device]


def _unusable(path: Path, cause: str) -> InputError:
    return InputError(f"The rank table {path} cannot be used: {cause}. Correct it, or unset RANK_TABLE_FILE.")


def _servers_of_groups(groups: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], dict[str, list[int]]]:
    """Template 2 has no rank numbers. They follow the order of the servers, and on a server the device ids."""
    on_server: dict[str, list[tuple[str, dict[str, Any]]]] = {}
    for group in groups:
        for instance in group["instance_list"]:
            found = on_server.setdefault(instance["server_id"], [])
            found.extend((str(instance["pod_name"]), device) for device in instance["devices"])
    servers: list[dict[str, Any]] = []
    pods: dict[str, list[int]] = {}
    rank = 0
    for server_id, found in on_server.items():
        devices = []
        for pod, device in sorted(found, key=lambda pair: int(pair[1]["device_id"])):
            devices.append(device | {"rank_id": str(rank)})
            pods.setdefault(pod, []).append(rank)
            rank += 1
        servers.append({"server_id": server_id, "device": devices})
    return servers, pods


def read_rank_table(path: Path) -> RankTable:
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = json.loads(text)
        if "group_list" in document and "server_list" not in document:
            servers, pods = _servers_of_groups(document["group_list"])
        else:
            servers = document["server_list"]
            pods = {}
        ranks = [sorted(int(device["rank_id"]) for device in server["device"]) for server in servers]
    except KeyError as error:
        raise _unusable(path, f"the key {error} is missing") from None
    except (OSError, ValueError, TypeError) as error:
        raise _unusable(path, str(error)) from None
    return RankTable(path, text, servers, ranks, pods)


def export_as_template_1(rank: int) -> None:
    """MindSpore takes only a number as RANK_ID, which HCCL would look for among template 2's pod names.

    So this process gives them a copy of such a table in template 1, and its own rank in that copy.
    """
    table = read_rank_table(Path(os.environ["RANK_TABLE_FILE"]))
    if not table.pods:
        return
    document = {
        "status": "completed",
        "version": "1.0",
        "server_count": str(len(table.servers)),
        "server_list": table.servers,
    }
    with tempfile.NamedTemporaryFile("w", prefix="mindyolo-rank-table-", suffix=".json", delete=False) as copy:
        json.dump(document, copy)
    atexit.register(Path(copy.name).unlink, missing_ok=True)
    os.environ.update(RANK_TABLE_FILE=copy.name, RANK_ID=str(rank))
