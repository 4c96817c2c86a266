"""The simulated devices themselves, and the README's main job on eight of them."""

import sys
from collections import Counter

import pytest

from tests.devices.simulated import Host
from tests.running import ROOT, program, records, run
from tools.device_sim import read_events

pytestmark = pytest.mark.slow
ALLOCATING = """
import numpy as np
from mindyolo.runtime.ms import ms, ops
from tools.device_sim import mark

ms.set_device("{target}", 3)
ops.zeros(1).asnumpy()
mark("small")
ops.exp(ms.Tensor(np.ones(1000, np.float32))).asnumpy()
mark("large")
ops.zeros(2**29, ms.float32).sum().asnumpy()
"""


@pytest.mark.parametrize(
    ("device", "kernel"), [("910B", "aclnn"), pytest.param("GPU", "kernel", marks=pytest.mark.exhaustive)]
)
def test_the_command_logs_a_launch_and_runs_out_of_memory(tmp_path, device, kernel):
    script = ALLOCATING.format(target=Host(device, tmp_path).target)
    options = ["--device", device, "--memory", 1.5, "--log", tmp_path / "log"]
    output = run([sys.executable, "-m", "tools.device_sim", *options, "--", sys.executable, "-c", script], 1, cwd=ROOT)
    assert "memory" in output.lower()
    events = read_events(tmp_path / "log")
    small = [(each.kind, each.name, each.details) for each in events if each.phase == "small"]
    work = [event for event in small if event[0] in ("copy", kernel)]
    assert [work[0], work[1][0], work[2]] == [("copy", "h2d", "4000"), kernel, ("copy", "d2h", "4000")]
    assert {each.details for each in events if (each.kind, each.name) == ("device", "set")} == {"3"}


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["910B", "GPU"])
def test_the_readmes_job_on_eight_cards(shared, tmp_path, device):
    host = Host(device, tmp_path)
    launch = [program("mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", 8]
    job = [ROOT / "train.py", "--config", "yolov5s.yaml", "--data", shared / "data" / "coco-mini", "--name", "job"]
    short = ["--epochs", 1, "--img_size", 64, "--per_batch_size", 8]
    output = host.run([*launch, sys.executable, *job, *short], timeout=1800)
    assert f"on {host.target}, 8 ranks under mpirun" in output and "[ERROR]" not in output
    assert (tmp_path / "runs/job/weights/last.ckpt").is_file()
    # A rank takes the card of its local rank, which on an oversubscribed host is not its rank.
    cards = {(each.process, each.details) for each in host.events("device", "set")}
    assert sorted(card for _, card in cards) == list("01234567")
    assert {process for process, _ in cards} == {each.process for each in host.events("collective", "init")}
    # Every update sums the 7 million values of the gradient once, on every rank.
    updates = records(tmp_path / "runs/job", "train")[-1]["step"]
    sizes = Counter(int(each.details) for each in host.events("collective", "AllReduce"))
    size, count = sizes.most_common(1)[0]
    assert updates > 1 and count == 8 * updates and 7.2e6 < size < 7.3e6
