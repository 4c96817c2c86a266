"""Both templates of HCCL's rank table, and the address at which rank 0 listens."""

import json
import os
import socket
import types
from pathlib import Path

import psutil
import pytest

from mindyolo.config.settings import DeviceSettings
from mindyolo.distributed import init
from mindyolo.distributed.launcher_env import RankInfo, detect_rank_info
from mindyolo.errors import InputError
from mindyolo.runtime import host

DEFAULT_ADDRESS = "192.0.2.7"


def server(name, first_rank):
    devices = [{"device_id": str(4 + n), "rank_id": str(first_rank + n)} for n in range(2)]
    return {"server_id": name, "device": devices}


def pod(name, server_id, *device_ids):
    devices = [{"device_id": str(n), "device_ip": f"198.51.100.{n}"} for n in device_ids]
    return {"pod_name": name, "server_id": server_id, "devices": devices}


TEMPLATE_1 = {"server_list": [server("node_1", 2), server("node_0", 0)]}
TEMPLATE_2 = {
    "group_list": [
        {"instance_list": [pod("b", "node_0", 1), pod("c", "node_1", 3, 2)]},
        {"instance_list": [pod("a", "node_0", 0)]},
    ]
}


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Sets a rank's environment, and returns its `RankInfo`."""

    def with_table(table, **variables):
        (tmp_path / "table.json").write_text(json.dumps(table))
        monkeypatch.setattr(os, "environ", {"RANK_TABLE_FILE": str(tmp_path / "table.json"), **variables})
        return detect_rank_info(os.environ)

    return with_table


def test_template_1(launch):
    rank_info = launch(TEMPLATE_1, RANK_ID="3", ASCEND_DEVICE_ID="5")
    assert rank_info == RankInfo("rank table", 3, 4, 1, 2, "node_0", rank_info.master_port, device_id=5)


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ({"RANK_ID": "a"}, 0),
        ({"RANK_ID": "b"}, 1),
        ({"RANK_ID": "c", "ASCEND_DEVICE_ID": "1"}, 3),
        ({"RANK_ID": "2"}, 2),
    ],
)
def test_template_2_takes_a_pods_name_or_a_rank(launch, variables, rank):
    rank_info = launch(TEMPLATE_2, **variables)
    assert rank_info == RankInfo(
        "rank table", rank, 4, rank % 2, 2, "node_0", rank_info.master_port, device_id=rank % 2
    )


@pytest.mark.parametrize(
    ("table", "variables", "message"),
    [
        (TEMPLATE_1, {"RANK_ID": "4"}, "table.json cannot be used: it does not list rank 4"),
        (TEMPLATE_1, {"RANK_ID": "3", "RANK_SIZE": "8"}, "lists 4"),
        (TEMPLATE_1, {"RANK_ID": "x"}, "not a number"),
        (TEMPLATE_2, {"RANK_ID": "c"}, "Set ASCEND_DEVICE_ID to a number from 0 to 1"),
        ({"group_list": [{}]}, {"RANK_ID": "0"}, "the key 'instance_list' is missing"),
        (7, {"RANK_ID": "0"}, "table.json cannot be used"),
    ],
)
def test_errors_name_their_cause(launch, table, variables, message):
    with pytest.raises(InputError, match=message):
        launch(table, **variables)


class Listening(Exception):
    """Stops rank 0 where it would open a port."""


@pytest.fixture
def start_on_ascend(monkeypatch):
    """Starts rank 0 on a host that resolves no names, and returns its address. No socket is opened."""

    def resolve(name):
        if name != DEFAULT_ADDRESS:
            raise socket.gaierror("unknown name")
        return name

    def listen(address, **options):
        raise Listening(address[0])

    interfaces = {"docker0": "203.0.113.1", "eth0": DEFAULT_ADDRESS}
    addresses = {name: [types.SimpleNamespace(family=socket.AF_INET, address=ip)] for name, ip in interfaces.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: addresses)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: dict.fromkeys(interfaces, types.SimpleNamespace(isup=True)))
    monkeypatch.setattr(host, "_default_interface", lambda: "eth0")
    monkeypatch.setattr(socket, "gethostbyname", resolve)
    monkeypatch.setattr(socket, "create_server", listen)
    monkeypatch.setattr(init, "select_device", lambda settings, rank_info: "Ascend")
    monkeypatch.setattr(init, "join_cluster", lambda rank_info, target: rank_info)

    def start(rank_info):
        with pytest.raises(Listening) as stop:
            init.init_ranks(DeviceSettings(), 600, rank_info)
        return str(stop.value)

    return start


def test_a_server_id_that_is_no_host_name_leaves_the_default_route(launch, start_on_ascend):
    assert start_on_ascend(launch(TEMPLATE_1, RANK_ID="0")) == DEFAULT_ADDRESS


def test_a_wrong_master_addr_is_still_an_error(launch, start_on_ascend):
    with pytest.raises(InputError, match="'typo' cannot be resolved"):
        start_on_ascend(launch(TEMPLATE_1, RANK_ID="0", MASTER_ADDR="typo"))


def test_mindspore_gets_template_2_as_template_1_with_a_numeric_rank(launch, start_on_ascend):
    start_on_ascend(launch(TEMPLATE_2, RANK_ID="a"))
    table = json.loads(Path(os.environ["RANK_TABLE_FILE"]).read_text())
    assert os.environ["RANK_ID"] == "0"
    assert (table["version"], table["server_count"]) == ("1.0", "2")
    assert table["server_list"][1] == {
        "server_id": "node_1",
        "device": [{"device_id": str(n), "device_ip": f"198.51.100.{n}", "rank_id": str(n)} for n in (2, 3)],
    }
