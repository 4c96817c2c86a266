"""A card that is present but unusable is an error that names the cause. It is never a quiet run on the CPU."""

import shutil
import sys
from pathlib import Path

import pytest

from mindyolo.config.settings import DeviceSettings
from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.errors import InputError
from mindyolo.runtime import cards
from mindyolo.runtime.device import select_device
from tests.devices.simulated import Host
from tests.running import EAGER, mpirun, train_command

slow = pytest.mark.slow
exhaustive = pytest.mark.exhaustive
WAY_OUT = "pass --device_target CPU"


def own_copy(host, variable):
    """Points the host at a copy of its toolkit, which a test may break."""
    original = host.environment[variable]
    copy = Path(shutil.copytree(original, host.folder / "latest", symlinks=True))
    host.environment = {name: value.replace(original, str(copy)) for name, value in host.environment.items()}
    return copy


def unset_cuda_home(host):
    host.environment["CUDA_HOME"] = ""


def cuda_12(host):
    (own_copy(host, "CUDA_HOME") / "bin/nvcc").write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.4, V12'")


def no_nvcc(host):
    (own_copy(host, "CUDA_HOME") / "bin/nvcc").unlink()


def no_cudnn(host):
    (own_copy(host, "CUDA_HOME") / "lib64/libcudnn.so.8").unlink()


def only_cann_libraries(host):
    host.environment |= {"ASCEND_HOME_PATH": "", "ASCEND_OPP_PATH": ""}


def no_graph_engine(host):
    (own_copy(host, "ASCEND_HOME_PATH") / "lib64/libge_runner.so").unlink()


def pythonpath_replaced(host):
    host.environment["PYTHONPATH"] = ""


def te_lacks_a_package(host):
    (own_copy(host, "ASCEND_HOME_PATH") / "python/site-packages/te/__init__.py").write_text("import pathlib2_absent")


def case(device, fault, target, cause, *marks):
    return pytest.param(device, fault, target, cause, marks=marks, id=f"{fault.__name__} {target}")


@slow
@pytest.mark.parametrize(
    ("device", "fault", "target", "cause"),
    [
        case("GPU", unset_cuda_home, "auto", "CUDA_HOME is not set"),
        case("GPU", unset_cuda_home, "GPU", "CUDA_HOME is not set", exhaustive),
        case("GPU", cuda_12, "auto", "which holds CUDA 12.4, and MindSpore 2.10.0 is built for CUDA 11.1 and 11.6"),
        case("GPU", no_nvcc, "auto", "bin/nvcc is missing", exhaustive),
        case("GPU", no_cudnn, "auto", "These cannot be loaded: libcudnn.so.8.", exhaustive),
        case("910B", only_cann_libraries, "auto", "no ASCEND_OPP_PATH): source the set_env.sh", exhaustive),
        case("910B", no_graph_engine, "Ascend", "These cannot be loaded: libge_runner.so.", exhaustive),
        case("910B", pythonpath_replaced, "auto", "package te is not on PYTHONPATH: source the set_env.sh", exhaustive),
        case("910A", te_lacks_a_package, "auto", "package te needs pathlib2_absent, which is not installed"),
    ],
)
def test_the_cause_is_named(shapes, tmp_path, device, fault, target, cause):
    host = Host(device, tmp_path / "host")
    fault(host)
    output = host.run(train_command(shapes, tmp_path / "run", "--device_target", target), code=2)
    assert f"This host has 8 {host.target} cards, which MindSpore cannot use." in output
    assert cause in output and WAY_OUT in output and "Traceback" not in output
    assert not (tmp_path / "run").exists()


@slow
@exhaustive
def test_ranks_report_it_once(shapes, tmp_path):
    host = Host("GPU", tmp_path / "host")
    unset_cuda_home(host)
    output = host.run([*mpirun(2), *train_command(shapes, tmp_path / "run", "--device_target", "auto")], code=2)
    assert output.count("CUDA_HOME is not set") == 1


@slow
@pytest.mark.parametrize(
    ("count", "target", "environment"),
    [
        (8, "CPU", {"CUDA_HOME": ""}),
        pytest.param(8, "auto", {"CUDA_HOME": "", "CUDA_VISIBLE_DEVICES": ""}, marks=exhaustive),
        pytest.param(0, "auto", {}, marks=exhaustive),
    ],
)
def test_the_cpu_serves_when_it_is_asked_for_or_there_is_no_card(shapes, tmp_path, count, target, environment):
    flags = [*EAGER, "--epochs", 1, "--limit_train_batches", 1, "--device_target", target]
    output = Host("GPU", tmp_path / "host", cards=count).run(
        train_command(shapes, tmp_path / "run", *flags), env=environment
    )
    assert "on CPU, one rank" in output and "Finished" in output and "[ERROR]" not in output


@pytest.mark.parametrize(
    ("file", "cause"), [("davinci0", r"source the set_env\.sh"), ("nvidia3", "CUDA_HOME is not set")]
)
def test_a_device_file_shows_a_card_whose_libraries_are_all_missing(tmp_path, monkeypatch, file, cause):
    for name in ("CUDA_HOME", "ASCEND_OPP_PATH", "CUDA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(cards, "DEVICE_FOLDER", tmp_path)
    for name in (file, "davinci_manager", "nvidiactl"):  # the last two are no cards
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=f"(?s)This host has 1 .* card, .*{cause}.*{WAY_OUT}"):
        select_device(DeviceSettings(device_target="auto"), RankInfo())


def test_a_named_device_that_the_host_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(cards, "DEVICE_FOLDER", tmp_path)
    with pytest.raises(InputError, match="device_target is Ascend, but this host has no such card"):
        select_device(DeviceSettings(device_target="Ascend"), RankInfo())


@slow
@exhaustive
def test_hidden_cards_and_a_cann_without_hccl(shapes, tmp_path):
    """Each command that gets its device goes on to the dataset, which is absent."""
    host = Host("910B", tmp_path / "host")
    command = train_command(tmp_path / "absent", tmp_path / "run", "--device_target", "auto")
    assert "on CPU, one rank" in host.run(command, code=2, env={"ASCEND_RT_VISIBLE_DEVICES": ""})
    shutil.rmtree(own_copy(host, "ASCEND_HOME_PATH") / "python/site-packages/hccl")
    assert "on Ascend, one rank" in host.run(command, code=2)
    assert "no Python package hccl, which several ranks need" in host.run([*mpirun(2), *command], code=2)


@slow
def test_more_ranks_than_cards(shapes, tmp_path):
    command = train_command(shapes, tmp_path / "run", "--device_target", "auto", "--devices", 5)
    assert "needs GPU device 5, but its host has 4" in Host("GPU", tmp_path / "host", cards=4).run(command, code=2)


@slow
@pytest.mark.parametrize(("environment", "shown"), [({}, True), pytest.param({"GLOG_v": "4"}, False, marks=exhaustive)])
def test_canns_reason_for_a_failed_kernel_is_shown(tmp_path, environment, shown):
    program = """
from mindyolo.runtime.ms import ms, ops
ms.set_device("Ascend")

@ms.jit
def angle(x):
    return ops.atan(x)

print(angle(ms.Tensor([1.0])))
"""
    (tmp_path / "program.py").write_text(program)
    host = Host("910B", tmp_path / "host", failing_operator="Atan")
    output = host.run([sys.executable, tmp_path / "program.py"], code=None, env=environment)
    assert host.events("aclop", "Atan")
    assert ("EZ9999: the simulated card was told to fail" in output) == shown


@slow
def test_a_cann_that_mindspore_does_not_list_is_warned_of(shapes, tmp_path):
    host = Host("910B", tmp_path / "host")
    (own_copy(host, "ASCEND_HOME_PATH") / "compiler/version.info").write_text("Version=7.0.1\n")
    output = host.run(train_command(tmp_path / "absent", tmp_path / "run", "--device_target", "auto"), code=2)
    assert "is made for CANN 8.2, 8.3, 8.5, 9.0, 9.1, and this is 7.0.1." in output
