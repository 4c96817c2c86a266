"""Trials of a train step on made-up data. As a program, it computes the CPU's answer for another device to match."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from mindyolo import build
from mindyolo.config.loading import plain_settings
from mindyolo.config.registered import load_registered
from mindyolo.config.schema import Config
from mindyolo.data.batches import Batch
from mindyolo.data.room import Room
from mindyolo.engine.step import TrainStep
from mindyolo.errors import RunError
from mindyolo.optim.schedule import Rates
from mindyolo.processes import describe_exit, die_with_parent, python_command
from mindyolo.runtime.device import select_device
from mindyolo.runtime.group import Group
from mindyolo.runtime.layout import Layout

TRIAL_SIZE, TRIAL_BATCH, CLASSES = 256, 2, 3
_RATES = Rates(1e-3, 1e-3, 0.9)
_OF_LAUNCHERS = ("MS_ROLE", "MS_SCHED", "MS_WORKER", "MS_NODE", "OMPI_", "PMIX_", "RANK_", "MINDYOLO_RANK", "SLURM_")


def _picture(rng: np.random.Generator, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """A mottled image with seven patches, and their class, centre and size as shares of its sides."""
    image = cv2.resize(rng.integers(0, 256, (height // 8, width // 8, 3), np.uint8), (width, height))
    rows = np.column_stack([np.arange(7) % CLASSES, rng.uniform(0.25, 0.75, (7, 2)), rng.uniform(0.1, 0.45, (7, 2))])
    for kind, x, y, w, h in rows * (1, width, height, width, height):
        image[int(y - h / 2) : int(y + h / 2), int(x - w / 2) : int(x + w / 2), int(kind)] //= 4
    return image, rows


def draw_dataset(folder: Path, count: int) -> None:
    """JPEG files of COCO's usual size."""
    for number in range(count):
        image, rows = _picture(np.random.default_rng(number), 640, 480)
        cv2.imwrite(str(folder / f"{number}.jpg"), image)
        np.savetxt(folder / f"{number}.txt", rows, "%g")


def trial_batch(step: TrainStep, size: int, room: Room) -> Batch:
    images, rows = zip(*(_picture(np.random.default_rng(n), size, size) for n in range(TRIAL_BATCH)), strict=True)
    labels = [each * (1, size, size, size, size) for each in rows]
    return Batch(np.stack(images).transpose(0, 3, 1, 2).copy(), step.loss.encoder(labels, (size, size), room), 0)


def first_gradient(step: TrainStep, batch: Batch) -> np.ndarray:
    """The gradient at the initial weights, and then the loss. A scale that overflows is lowered, as a run would."""
    step.load(step.network.initial_tensors(0))
    while not np.isfinite(found := step.gradient_and_loss(batch)).all() and step.counters()["loss_scale"] > 1:
        step.load_counters({"loss_scale": step.counters()["loss_scale"] / 4})
    return found


def on_cpu(config: Config, size: int) -> np.ndarray:
    """`first_gradient` in float32 and eager mode. A process cannot change its device, so this starts another."""
    plain = {"device_target": "CPU", "ms_amp_level": "O0", "ms_loss_scaler": "none", "ms_jit": False, "devices": []}
    settings = plain_settings(config) | plain | {"jit_backend": "ms_backend", "precision_mode": None, "max_restarts": 0}
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_OF_LAUNCHERS)}
    with tempfile.TemporaryDirectory() as folder:
        command = python_command(__name__, size, Path(folder, "answer.npy"))
        done = subprocess.run(command, input=json.dumps(settings), env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RunError(f"the CPU's own step {describe_exit(done.returncode)}: {done.stderr[-500:]}")
        return np.array(np.load(Path(folder, "answer.npy")))


def main() -> None:
    die_with_parent()
    config = Config.model_validate(json.load(sys.stdin))
    load_registered(config)
    step = build.create_step(config, CLASSES, TRIAL_BATCH, select_device(config, Layout()), 1, lambda what, kind: None)
    np.save(sys.argv[2], first_gradient(step, trial_batch(step, int(sys.argv[1]), Room(8))))


def overflow_is_caught(step: TrainStep, batch: Batch, group: Group) -> bool:
    """The last rank gets a scale that overflows in the device's arithmetic. All must skip just that update."""

    def changes_weights(scale: float) -> bool:
        before = step.weights()
        step.load_counters({"loss_scale": scale})
        step.accumulate(batch)
        step.update(_RATES)
        return any(not np.array_equal(values, before[name]) for name, values in step.weights().items())

    step.forget_overflow()
    results = changes_weights(3e38 if group.rank == group.size - 1 else 1), changes_weights(1)
    return all(group.all_gather(results == (False, True)))


def seconds_each(work: Callable[[], object], warm: int, count: int) -> float:
    times = []
    for _ in range(warm + count):
        start = time.monotonic()
        work()
        times.append(time.monotonic() - start)
    return statistics.fmean(times[warm:])


def seconds_a_step(step: TrainStep, batch: Batch) -> float:
    def update() -> None:
        step.accumulate(batch)
        step.update(_RATES)
        step.wait()

    return seconds_each(update, 2, 5)
