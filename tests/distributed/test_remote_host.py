"""What a rank gets on another host of mpirun's. That host is a shell with an empty environment."""

import json
import subprocess
import sys

import psutil
import pytest

from tests.running import PATH, ROOT, program, run

pytestmark = pytest.mark.slow
NETWORK = "ip link set lo up && ip link add near type veth peer far && ip address add 10.77.0.1/24 dev near"
NETWORK += " && ip link set near up && ip link set far up"
FORWARDED = (
    *("ASCEND_HOME_PATH", "ASCEND_OPP_PATH", "ASCEND_AICPU_PATH", "ASCEND_TOOLKIT_HOME", "TOOLCHAIN_HOME"),
    *("PYTHONPATH", "CUDA_HOME", "HCCL_CONNECT_TIMEOUT", "NCCL_DEBUG", "MS_TOPO_TIMEOUT", "GLOG_v"),
)
NOT_FORWARDED = ("MS_WORKER_IP", "HCCL_IF_IP", "ASCEND_DEVICE_ID", "OBS_SECRET_ACCESS_KEY")


def executable(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def last_line(tmp_path):
    """Runs a command in a network namespace of its own, with a stand-in for ssh, and parses its last line."""
    isolated = [program("unshare"), "--net", "bash", "-c", f'{NETWORK} && exec "$@"', "bash"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make network namespaces")
    program("mpirun")
    (tmp_path / "hosts").write_text("10.77.0.2 slots=1\n")
    shell = executable(tmp_path / "shell", f'#!/bin/bash\nshift\nexec env -i PATH="{PATH}" HOME="$HOME" bash -c "$*"\n')
    agent = {"PRTE_MCA_plm_ssh_agent": shell, "OMPI_MCA_plm_rsh_agent": shell}

    def start(command, environment):
        return json.loads(run([*isolated, *command], cwd=ROOT, env=agent | environment, timeout=60).splitlines()[-1])

    return start


def test_the_launch_script_forwards_the_devices_environment(last_line, tmp_path):
    executable(tmp_path / "python", f"#!{sys.executable}\nimport json, os\nprint(json.dumps(dict(os.environ)))\n")
    values = {name: f"/a b/{name}" for name in (*FORWARDED, *NOT_FORWARDED)}
    launch = {"RANKS": "1", "HOSTFILE": str(tmp_path / "hosts"), "PATH": f"{tmp_path}:{PATH}"}
    remote = last_line([ROOT / "scripts/launch/mpirun.sh"], values | launch)
    assert {name: remote[name] for name in values if name in remote} == {name: values[name] for name in FORWARDED}


@pytest.mark.exhaustive
def test_a_bound_rank_gets_the_cores_of_its_hosts_daemon(last_line, tmp_path):
    if len(cores := psutil.Process().cpu_affinity()) < 2:
        pytest.skip("needs two cores")
    script = "import mindyolo.cli, psutil; mindyolo.cli.main(['--version']); print(psutil.Process().cpu_affinity())"
    launch = ["mpirun", "--allow-run-as-root", "--hostfile", tmp_path / "hosts", "--bind-to", "hwthread", "-n", 1]
    assert last_line([*launch, sys.executable, "-c", script], {}) == cores
