"""ModelArts' and OpenI's flags and environment."""

import json
import re

import pytest

from mindyolo.config.cloud_flags import rooted
from mindyolo.config.load import load_config, plain_settings
from mindyolo.distributed.launcher_env import Node, cloud_node, detect_rank_info
from mindyolo.errors import InputError
from tests.running import ROOT

JOB = {"MA_NUM_HOSTS": "2", "MA_NUM_GPUS": "8", "VC_TASK_INDEX": "1", "VC_WORKER_HOSTS": "w-0.job,w-1.job"}
MODELS = json.dumps([{"model_url": "s3://b/one", "model_name": "one"}, {"model_url": "s3://b/two.ckpt"}])


def test_each_launch_mode_is_told_apart(tmp_path):
    servers = [{"server_id": "10.0.0.1", "device": [{"rank_id": str(8 * n + k)} for k in range(8)]} for n in (0, 1)]
    (tmp_path / "table").write_text(json.dumps({"server_list": servers}))
    job = JOB | {"RANK_TABLE_FILE": str(tmp_path / "table"), "RANK_SIZE": "16", "MASTER_PORT": "7"}
    mpi = {f"OMPI_COMM_WORLD_{name}": "8" for name in ("RANK", "LOCAL_RANK", "LOCAL_SIZE")}
    modes = {
        "rank table": {"RANK_ID": "9", "ASCEND_DEVICE_ID": "1"},
        "msrun": {"MS_ROLE": "MS_WORKER", "MS_WORKER_NUM": "16", "RANK_ID": "9"},
        "mpirun": mpi | {"OMPI_COMM_WORLD_SIZE": "16"},
        "": {},
    }
    assert [detect_rank_info(job | more).launcher for more in modes.values()] == list(modes)
    assert cloud_node(job) == Node(8, 1, 2, "w-0.job", 7) and cloud_node(job | modes["rank table"]) is None
    ours = detect_rank_info(
        job | {"MINDYOLO_RANK": "9", "MINDYOLO_SIZE": "16", "MINDYOLO_LOCAL_SIZE": "8", "MINDYOLO_PORT": "7"}
    )
    assert (ours.rank, ours.size, ours.local_rank, ours.one_host) == (9, 16, 1, False)


@pytest.mark.parametrize(
    ("flags", "weight"),
    [
        ({"ckpt_url": "obs://b/w"}, "obs://b/w"),
        ({"ckpt_url": "obs://b/v1.0/", "weight": "a.ckpt"}, "obs://b/v1.0/a.ckpt"),
        ({"ckpt_url": "obs://b/a.ckpt", "weight": "a.ckpt"}, "obs://b/a.ckpt"),
        ({"pretrain_url": MODELS, "weight": "one"}, "s3://b/one"),
        ({"pretrain_url": "[]", "multi_data_url": "[]"}, ""),
    ],
)
def test_where_the_weights_are(flags, weight):
    assert load_config("yolov5n", flags).weight == weight


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"pretrain_url": MODELS}, "lists one, two.ckpt. Name the one"),
        ({"multi_data_url": "s3://b/data"}, "must be a JSON list"),
        ({"data_url": "s3://id:secret@b/data"}, r"^Write s3:// addresses as s3://BUCKET/PATH, and give keys in"),
        ({"data.train_set": "s3://b/train.txt"}, "data.dataset_dir"),
        ({"resume": "s3://b/run", "name": "other"}, "continues there"),
    ],
)
def test_refusals(flags, message):
    with pytest.raises(InputError, match=message):
        load_config("yolov5n", flags)


def test_the_stored_config_keeps_addresses_and_drops_signatures(tmp_path):
    flags = {
        "data_url": "obs://b/d",
        "data.train_set": "train.txt",
        "weight": "https://u:pw@host/a.ckpt?X-Amz-Signature=1",
    }
    config = load_config("yolov5n", flags)
    stored = plain_settings(config)
    assert (stored["data_url"], stored["data"]["train_set"]) == ("obs://b/d", "train.txt")
    assert stored["weight"] == "https://host/a.ckpt"
    (tmp_path / "pets").mkdir(), (tmp_path / "pets" / "train.txt").touch()
    assert rooted(config.data, tmp_path, tmp_path / "pets").train_set == str(tmp_path / "pets" / "train.txt")


def test_modelarts_installs_what_the_project_needs():
    listed = re.findall(
        r"^(?:dependencies|ascend|s3) = \[(.*?)\]$", (ROOT / "pyproject.toml").read_text(), re.DOTALL | re.MULTILINE
    )
    assert (ROOT / "pip-requirements.txt").read_text().splitlines()[1:] == re.findall(r'"(.*?)"', "".join(listed))
