"""`mindyolo train`."""

import time
from pathlib import Path
from typing import Any

import psutil

from mindyolo.cli.flags import Flag, config_flags, parse_flags
from mindyolo.cli.help import format_help, wants_help
from mindyolo.config.multi_model import load_job
from mindyolo.config.run_paths import run_folder, state_folder
from mindyolo.config.schema import Config
from mindyolo.distributed.launcher_env import Node, detect_rank_info
from mindyolo.distributed.mpirun_guard import outlive_mpirun
from mindyolo.distributed.spawn import ranks_to_start, run_ranks
from mindyolo.errors import InputError
from mindyolo.io.addresses import is_remote

_INTRODUCTION = """
usage: train.py --config yolov5s.yaml [--data PATH] [--KEY VALUE ...]

Train a detector: alone, on --devices 0 1 ..., or under mpirun, msrun, srun or a rank table.
Every config key is a flag. Flags beat the config, which beats the defaults shown in brackets.
"""
_INPUTS = [
    Flag("config", "Input", "A YAML file or a shipped recipe; several train together. Also spelt -c.", str | list[str]),
    Flag("models_interact_mode", "Input", "Several models take turns by batch (parallel) or by epoch (sequential)."),
    Flag(
        "data", "Input", "A dataset folder, YOLO data.yaml or COCO JSON file, local or remote. The default is ./coco."
    ),
]


def _config_of_resumed_run(settings: dict[str, Any]) -> Path:
    resume = settings.get("resume")
    name = settings.get("name")
    if resume and not is_remote(resume) and (name or resume != "auto"):
        folder = Path(settings.get("save_dir", "runs"), str(name)) if resume == "auto" else state_folder(resume)
        if (folder / "cfg.yaml").is_file():
            return folder / "cfg.yaml"
    raise InputError("Name a recipe or a YAML file, as in --config yolov5s.yaml. See --help.")


def _supervise(arguments: list[str], config: Config, node: Node) -> int:
    """Start the ranks. The run is named here, so that a restart finds it."""
    remote = is_remote(config.save_dir)
    folder = run_folder(config) if not is_remote(config.resume) else Path(config.name)
    if folder is None and config.max_restarts:
        folder = Path(config.save_dir, time.strftime("%Y.%m.%d-%H.%M.%S")).expanduser()
        arguments = [*arguments, f"--name={folder.name}"]

    def restart() -> list[str]:
        if remote:
            return [*arguments, "--resume=auto"] if not is_remote(config.resume) else arguments
        if folder is None or not (folder / "cfg.yaml").exists():
            return arguments
        return [*arguments, f"--save_dir={folder.parent}", f"--name={folder.name}", "--resume=auto"]

    return run_ranks(["train", *arguments], node, config.max_restarts, lambda: ["train", *restart()])


def main(arguments: list[str]) -> int:
    flags = [*_INPUTS, *config_flags()]
    if wants_help(arguments):
        print(format_help(_INTRODUCTION, flags))
        return 0
    settings = parse_flags(arguments, flags)
    path = settings.pop("config", None) or _config_of_resumed_run(settings)
    job = load_job(path if isinstance(path, list) else [path], settings)
    rank_info = detect_rank_info()
    config = job.shared
    if (node := ranks_to_start(config.devices, bool(config.max_restarts))) is not None:
        if config.max_restarts and node.count > 1:
            raise InputError("max_restarts cannot restart the ranks of other nodes. Turn on the job's own restarts.")
        return _supervise(arguments, config, node)
    if config.max_restarts and rank_info.launcher != "devices":
        raise InputError(
            f"max_restarts cannot restart {rank_info.launcher}'s ranks. Rerun the command with --resume auto."
        )
    command = psutil.Process().parent() if rank_info.launcher == "devices" else None  # it outlasts restarts
    started = time.monotonic() - (time.time() - (command or psutil.Process()).create_time())
    if rank_info.launcher == "mpirun":
        outlive_mpirun(speaks=rank_info.rank == 0)
    from mindyolo.jobs.train import run_training

    run_training(job, started=started)
    return 0
