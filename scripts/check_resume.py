"""Kills a run at seeded random moments, reruns the same command each time, and compares it with an unbroken run.

    python scripts/check_resume.py --kills 20 --ranks 1 2

The run is tests/tiny.yaml on drawn images, compiled, with mosaic, multi-scale and accumulation on. Other arguments go
to train.py. The kills take turns to fall in a step, in an evaluation and in a save.
"""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts.draw_dataset import draw_dataset  # noqa: E402

PHASES = ("step", "evaluation", "save")
FLAGS = (
    "--multi_scale True --multi_scale_sizes 48 64 --accumulate 2 --ms_loss_scaler dynamic --run_eval True "
    "--save_interval 3 --log_interval 2 --keep_checkpoint_max 2 --keep_best_max 2 --data.num_parallel_workers 1"
)


def command(folder: Path, name: str, ranks: int, epochs: int, extra: Sequence[str]) -> list[str]:
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", ranks] * (ranks > 1)
    train = [sys.executable, ROOT / "train.py", "--config", ROOT / "tests" / "tiny.yaml", "--data", folder / "shapes"]
    run = ["--save_dir", folder, "--name", name, "--resume", "auto", "--batch_size", 4, "--epochs", epochs]
    return [str(word) for word in (*mpirun, *train, *run, *FLAGS.split(), *extra)]


def metrics(run: Path) -> list[dict[str, Any]]:
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [{key: value for key, value in json.loads(line).items() if not key.endswith("_s")} for line in lines]


def outcome(run: Path) -> dict[str, Any]:
    """Every weight file's bytes, and the metrics without their timings."""
    files = {str(path.relative_to(run)): path.read_bytes() for path in run.glob("weights/**/*.ckpt")}
    return files | {"metrics.jsonl": metrics(run)}


def wait_until(job: "subprocess.Popen[bytes]", condition: Callable[[], object]) -> None:
    while not condition():
        if job.poll() is not None:
            sys.exit(f"The run ended with code {job.returncode} before it could be killed.")
        time.sleep(0.001)


def kill_at(arguments: Sequence[str], run: Path, epoch: int, phase: str, rng: random.Random) -> None:
    """Start the command, and SIGKILL all its processes at a random moment of `phase`, in `epoch` or soon after."""
    with tempfile.NamedTemporaryFile() as log:
        job = subprocess.Popen(arguments, stdout=log, stderr=subprocess.STDOUT)

        def last_line() -> str:
            return Path(log.name).read_text().rstrip().rpartition("\n")[2]

        def in_epoch() -> bool:
            words = last_line().split()
            return words[:1] == ["Epoch"] and words[2:3] == ["batch"] and int(words[1].split("/")[0]) >= epoch

        wait_until(job, in_epoch)
        family = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        if phase == "save":
            wait_until(job, (run / ".save.lock").exists)
        elif phase == "evaluation":  # it follows the line of an epoch's last batch, once that has been saved
            wait_until(job, lambda: "batch 8/8" in last_line())
            wait_until(job, (run / ".wait.lock").exists if rng.random() < 0.5 else lambda: True)
        time.sleep(rng.uniform(0, 0.01 if phase == "save" else 0.05))
        for action in ("suspend", "kill"):  # frozen first, so that none can react to the death of another
            for process in reversed(family):
                with contextlib.suppress(psutil.NoSuchProcess):
                    getattr(process, action)()
        job.wait()


def check(folder: Path, ranks: int, kills: int, seed: int, extra: Sequence[str]) -> bool:
    rng = random.Random(seed)
    epochs = kills + 2
    whole = f"whole-{ranks}"
    broken = f"broken-{ranks}"
    subprocess.run(command(folder, whole, ranks, epochs, extra), check=True, stdout=subprocess.DEVNULL)
    arguments = command(folder, broken, ranks, epochs, extra)
    in_saves = 0
    phases = [PHASES[number % len(PHASES)] for number in range(kills)]
    for phase, epoch in zip(phases, sorted(rng.choices(range(1, kills + 1), k=kills)), strict=True):
        kill_at(arguments, folder / broken, epoch, phase, rng)
        in_saves += (folder / broken / ".save.lock").exists()
        (folder / broken / ".save.lock").unlink(missing_ok=True)  # it would pass for the next save
    subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
    expected = outcome(folder / whole)
    found = outcome(folder / broken)
    differing = sorted(name for name in expected | found if expected.get(name) != found.get(name))
    verdict = f"DIFFERENT: {', '.join(differing)}" if differing else f"all {len(found)} files are identical"
    print(f"{ranks} ranks, kills {dict(Counter(phases))}, {in_saves} of them with a save half done: {verdict}")
    return not differing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seed", type=int, default=0, help="seeds the moments of the kills")
    arguments, extra = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        draw_dataset(Path(name, "shapes"), {"train": 32, "val": 24}, size=64)
        results = [check(Path(name), ranks, arguments.kills, arguments.seed, extra) for ranks in arguments.ranks]
    return 0 if all(results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:  # train.py has said why
        sys.exit(error.returncode)
