"""A lack of memory names the flags that help, with no traceback."""

import errno
import re
import sys

import cv2
import numpy as np
import pytest

from mindyolo.errors import InputError
from mindyolo.runtime.out_of_memory import OutOfMemory, explaining_memory
from tests.devices.simulated import Host
from tests.running import EAGER, ROOT, Job, hook, in_ci, run, train_command

POOL = RuntimeError("Allocate memory failed\n\n-----\n- C++ Call Stack: (For framework developers)\n-----\nx.cc:1300")


def explained(error, training=True, target="CPU"):
    with pytest.raises(OutOfMemory) as raised, explaining_memory(training, lambda: target):
        raise error
    return str(raised.value)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        POOL,
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        RuntimeError("could not create a primitive"),
        RuntimeError("Resource temporarily unavailable"),
        RuntimeError("can't start new thread"),
        RuntimeError("std::bad_alloc"),
        ImportError("libmindspore_ops.so: failed to map segment from shared object"),
    ],
    ids=repr,
)
def test_the_forms_that_a_lack_of_host_memory_takes(error):
    message = explained(error)
    assert message.startswith("The host ran out of memory") and "\n" not in message
    assert "--per_batch_size" in message and "--data.num_parallel_workers" in message


def test_real_allocations_that_fail():
    with pytest.raises(OutOfMemory), explaining_memory(training=False):
        np.empty(2**60, np.uint8)
    with pytest.raises(OutOfMemory), explaining_memory(training=False):
        cv2.resize(np.zeros((2, 2, 4)), (2**28, 2**28))


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("could not create a primitive descriptor for a convolution"),
        BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable"),
        FileNotFoundError(errno.ENOENT, "No such file", "out of memory.jpg"),
        InputError("bad_alloc.yaml does not exist"),
        KeyError("out of memory"),
    ],
    ids=repr,
)
def test_other_errors_pass_unchanged(error):
    with pytest.raises(type(error)) as raised, explaining_memory(training=True):
        raise error
    assert raised.value is error


def test_the_advice_fits_the_place_and_the_job():
    on_card = explained(POOL, target="Ascend")
    assert on_card.startswith("The Ascend card ran out") and "--recompute" in on_card and "workers" not in on_card
    assert explained(MemoryError(), target="GPU").startswith("The host ran out")
    assert re.findall(r"--[\w.]+\w", explained(POOL, training=False)) == ["--per_batch_size", "--img_size"]


def too_large(job, shapes, request, folder):
    if job == "train":
        return train_command(shapes, folder / "run", "--img_size", 8192, "--per_batch_size", 16, *EAGER)
    given = {"eval": ["--data", shapes], "predict": [shapes / "images" / "val"], "export": []}[job]
    flags = ["--weight", request.getfixturevalue("trained").weights, "--img_size", 8192, "--per_batch_size", 16]
    return [sys.executable, "-m", "mindyolo", job, *given, *flags, "--save_dir", folder, *EAGER]


def assert_one_plain_error(output, words):
    (error,) = [line for line in output.splitlines() if line.startswith("Error: ")]
    assert words in error and "--per_batch_size" in error and "Traceback" not in output, output


@pytest.mark.slow
@pytest.mark.parametrize("job", in_ci(["train", "a loader worker", "eval", "predict", "export"], "a loader worker"))
def test_under_ulimit(shapes, request, tmp_path, job):
    command = too_large("train" if "worker" in job else job, shapes, request, tmp_path)
    workers = ["--data.num_parallel_workers", 1] if "worker" in job else []
    limited = ["bash", "-c", 'ulimit -v 3000000; exec "$@"', "bash", *command, *workers]
    output = run(limited, code=1, cwd=ROOT, env={"MALLOC_ARENA_MAX": "2", "OMP_NUM_THREADS": "1"})
    assert_one_plain_error(output, "The host ran out of memory")


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["GPU", "910B"])
@pytest.mark.parametrize("job", ["train", "eval", "predict", "export"])
def test_on_a_small_card(shapes, request, tmp_path, device, job):
    host = Host(device, tmp_path / "host", gigabytes=1)
    smaller = ["--per_batch_size", 2, "--ms_jit", True]
    output = host.run([*too_large(job, shapes, request, tmp_path), *smaller, "--device_target", host.target], code=1)
    assert_one_plain_error(output, f"The {host.target} card ran out of memory")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_run_that_the_system_kills_says_so_on_the_screen_and_in_its_report(shapes, tmp_path):
    folder = tmp_path / "run"
    job = Job(train_command(shapes, folder, *EAGER, "--epochs", 99, "--plots", True, *hook("Chatty")))
    job.wait_until((folder / "report.html").exists)
    assert 'class="status running"' in (folder / "report.html").read_text()
    job.process.kill()
    assert_one_plain_error(job.finish(None), "ended without warning")
    assert 'class="status failed"' in (folder / "report.html").read_text()
