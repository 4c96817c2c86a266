"""Runs us and the peers in turn on the same work, and prints medians and ratios. Leave the machine idle meanwhile.

    python benchmarks/compare.py [--rounds 3] [--only loader step start nms scoring ranks]

The first run installs the peers, which takes about 8 GB.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peers
from harness import STEP_BATCH, STEP_SIZE, Figures
from turns import Command, take_turns

HERE = Path(__file__).resolve().parent
Entry = Callable[[], Figures]


@dataclass(frozen=True)
class Row:
    """The first of `entrants` is ours, and the ratio is its figure over the second's."""

    work: str
    figure: str
    entrants: dict[str, Figures]
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        values = {name: figures[self.figure] for name, figures in self.entrants.items() if self.figure in figures}
        ours, peer, *_ = values.values()
        ratio = ours / peer
        aim = self.at_least or self.at_most
        met = aim and (ratio >= aim if self.at_least else ratio <= aim)
        verdict = f", aim {aim:g}: {'met' if met else 'MISSED'}" if aim else ""
        listing = ", ".join(f"{name} {value:.4g}" for name, value in values.items())
        return f"{self.work:<44}{listing}; ratio {ratio:.3g}{verdict}"


def _medians(names: Iterable[str], rounds: Sequence[Sequence[Figures]]) -> dict[str, Figures]:
    return {
        name: {key: statistics.median(each[key] for each in runs) for key in runs[0]}
        for name, runs in zip(names, zip(*rounds, strict=True), strict=True)
    }


class Bench:
    def __init__(self, shared: Path, environments: Path, scratch: Path, rounds: int) -> None:
        self.shared = shared
        self.environments = environments
        self.scratch = scratch
        self.rounds = rounds
        self.coco = shared / "data" / "coco-mini"
        self.cores = sorted(os.sched_getaffinity(0))
        settings = {"MINDYOLO_CACHE_DIR": str(scratch / "cache"), "YOLO_CONFIG_DIR": str(scratch)}
        os.environ.update(peers.SETTINGS | settings, PYTHONPATH=str(HERE))
        self.yolo_text = peers.as_yolo_text(self.coco, scratch / "text")

    def _pinned(self, cores: int) -> list[str]:
        return ["taskset", "-c", ",".join(map(str, self.cores[:cores]))] if cores else []

    def run(self, command: Command) -> Figures:
        return take_turns([command], self.scratch)[0]

    def command(self, entrant: str, case: str, cores: int = 0, **arguments: Any) -> Command:
        python: Command = [sys.executable]
        if cap := peers.INSTRUCTIONS.get(entrant):
            python = ["env", f"ONEDNN_MAX_CPU_ISA={cap}", peers.python_of(entrant, self.environments)]
        script = HERE / "entrants" / f"{entrant}.py"
        return [*self._pinned(cores), *python, script, case, json.dumps(arguments, default=str)]

    def entry(self, entrant: str, case: str, cores: int = 0, **arguments: Any) -> Entry:
        return partial(self.run, self.command(entrant, case, cores, **arguments))

    def train(self, updates: int, launcher: Command = (), cores: int = 0) -> Command:
        """A real `train.py` of YOLOv5n, with the recipe's published optimizer as upstream has it."""
        hook = {"name": f"{HERE / 'entrants' / 'stopwatch.py'}:Stopwatch", "began": time.time(), "updates": updates}
        command = [sys.executable, HERE.parent / "train.py", "--config", "yolov5n", "--data", self.coco]
        command += ["--img_size", STEP_SIZE, "--per_batch_size", STEP_BATCH, "--optimizer.optimizer", "momentum"]
        command += ["--plots", False]  # drawn once, after the first update, so not part of either figure
        return [*self._pinned(cores), *launcher, *command, "--hooks", json.dumps([hook])]

    def in_turn(self, **entries: Entry) -> dict[str, Figures]:
        return _medians(entries, [[entry() for entry in entries.values()] for _ in range(self.rounds)])

    def step_by_step(self, **commands: Command) -> dict[str, Figures]:
        return _medians(commands, [take_turns(list(commands.values()), self.scratch) for _ in range(self.rounds)])

    def recipe(self, name: str) -> Path:
        return self.shared / "reference" / "recipes" / f"{name}.json"


def loader(bench: Bench) -> Iterator[Row]:
    for cached, aim in ((True, 2), (False, 1.3)):
        entries = {
            "ours": bench.entry("ours", "loader", 1, data=bench.coco, cached=cached),
            "Ultralytics": bench.entry("ultra", "loader", 1, data=bench.yolo_text, cached=cached),
        }
        if not cached:
            entries["upstream"] = bench.entry(
                "upstream", "loader", 1, data=bench.yolo_text, recipe=bench.recipe("yolov5s")
            )
        work = f"Images a second on a core, {'cached' if cached else 'no cache'}"
        yield Row(work, "images_a_second", bench.in_turn(**entries), at_least=aim)


def step(bench: Bench) -> Iterator[Row]:
    batch = bench.scratch / "batch.npz"
    bench.entry("ours", "one_batch", data=bench.coco, batch=batch)()
    for name, aim in (("yolov5n", 0.75), ("yolov8n", 0.6)):
        entries = {
            "ours": bench.command("ours", "step", recipe=name, data=bench.coco, batch=batch, cache=bench.scratch),
            "upstream": bench.command("upstream", "step", recipe=bench.recipe(name), batch=batch),
        }
        if name == "yolov8n":  # its YOLOv5n has another head
            entries["Ultralytics"] = bench.command("ultra", "step", model="yolov8n.yaml", batch=batch)
        found = bench.step_by_step(**entries)
        yield Row(f"{name}: seconds a step", "seconds", found, at_most=aim)
        yield Row(f"{name}: peak memory, GB", "peak_gb", found, at_most=0.6 if name == "yolov8n" else None)
        yield Row(f"{name}: operators a step", "operators", found)
        yield Row(f"{name}: MB to the device a step", "sent_mb", found)


def start(bench: Bench) -> Iterator[Row]:
    def warm() -> Figures:
        return bench.run(bench.train(1))

    def cold() -> Figures:
        shutil.rmtree(bench.scratch / "cache", ignore_errors=True)
        return warm()

    def peer() -> Figures:
        return bench.entry(
            "upstream", "start", recipe=bench.recipe("yolov5n"), data=bench.yolo_text, began=time.time()
        )()

    peers.python_of("upstream", bench.environments)  # installing it is no part of its start
    found = bench.in_turn(ours=cold, warm=warm, upstream=peer)
    yield Row(
        "Seconds to the first update", "seconds", {name: found[name] for name in ("ours", "upstream")}, at_most=0.4
    )
    yield Row("The same with a warm cache", "seconds", {"warm": found["warm"], "cold": found["ours"]}, at_most=0.9)


def nms(bench: Bench) -> Iterator[Row]:
    outputs = bench.scratch / "outputs.npy"
    files = {name: bench.scratch / f"{name}.npz" for name in ("ours", "upstream")}
    weights = bench.shared / "reference" / "yolov5n-bccd-ema.ckpt"
    bench.entry("ours", "early_outputs", weights=weights, data=bench.shared / "data" / "bccd", outputs=outputs)()
    found = bench.in_turn(**{name: bench.entry(name, "nms", outputs=outputs, boxes=files[name]) for name in files})
    pairs = list(zip(*(np.load(file).values() for file in files.values()), strict=True))
    same = sum(ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-3) for ours, theirs in pairs)
    print(f"NMS gives the same boxes on {same} of {len(pairs)} images.")
    if same != len(pairs):
        sys.exit("Times of different work cannot be compared.")
    yield Row("NMS, ms an image", "milliseconds", found, at_most=1 / 20)


def scoring(bench: Bench) -> Iterator[Row]:
    ours, peer = (bench.entry("scoring", "scoring", peer=peer) for peer in (False, True))
    found = bench.in_turn(ours=ours, pycocotools=peer)
    apart = max(abs(value - found["pycocotools"][name]) for name, value in found["ours"].items() if name != "seconds")
    print(f"The 12 figures differ by at most {apart:.1g}; mAP is {found['ours']['map']:.3f}.")
    if not apart <= 1e-6:
        sys.exit("Times of different work cannot be compared.")
    yield Row("COCO scoring, seconds", "seconds", found, at_most=1 / 10)


def ranks(bench: Bench) -> Iterator[Row]:
    mpirun = [shutil.which("mpirun", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}"), "--allow-run-as-root"]
    updates = 13  # one epoch of two ranks, so that neither run saves meanwhile
    launcher = [sys.executable, HERE / "entrants" / "ranks.py", 2, *mpirun, "--bind-to", "core", "-n", 2]
    found = bench.step_by_step(one=bench.train(updates, cores=1), two=bench.train(updates, launcher, cores=2))
    entrants = {name: found[name] for name in ("two", "one")}
    yield Row("Images a second, by ranks on a core each", "images_a_second", entrants, at_least=1.7)


def main() -> None:
    cases = {case.__name__: case for case in (loader, step, start, nms, scoring, ranks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shared", type=Path, default=HERE.parents[1] / "shared", help="reference values and datasets")
    parser.add_argument("--peers", type=Path, default=HERE / ".peers", help="where the peers are installed")
    arguments = parser.parse_args()
    if not (arguments.shared / "data" / "coco-mini").is_dir():
        parser.error(f"{arguments.shared} does not hold data/coco-mini. Name the reference folder with --shared.")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.shared.resolve(), arguments.peers.resolve(), Path(scratch), arguments.rounds)
        for name in arguments.only:
            for row in cases[name](bench):
                print(row, flush=True)


if __name__ == "__main__":
    main()
