"""`mindyolo train`."""

import time
from pathlib import Path
from typing import Any

import psutil

from mindyolo.cli.flags import Flag, config_flags, parse_flags
from mindyolo.cli.help import format_help, wants_help
from mindyolo.config.loading import load_config
from mindyolo.config.locations import run_folder, state_folder
from mindyolo.config.schema import Config
from mindyolo.errors import InputError
from mindyolo.runtime.layout import detect_layout
from mindyolo.runtime.shield import outlive_mpirun
from mindyolo.runtime.spawn import run_ranks

_INTRODUCTION = """
usage: train.py --config yolov5s.yaml [--data PATH] [--KEY VALUE ...]

Train a detector: alone, on --devices 0 1 ..., or under mpirun, msrun, srun or a rank table.
Every config key is a flag. Flags beat the config, which beats the defaults shown in brackets.
"""
_INPUTS = [
    Flag("config", "Input", "A YAML file, or a shipped recipe such as yolov5s.yaml. Also spelt -c."),
    Flag("data", "Input", "A dataset folder, a YOLO data.yaml or a COCO JSON file. The recipes' default is ./coco."),
]


def _config_of_resumed_run(settings: dict[str, Any]) -> Path:
    resume, name = settings.get("resume"), settings.get("name")
    if resume and (name or resume != "auto"):
        folder = Path(settings.get("save_dir", "runs"), str(name)) if resume == "auto" else state_folder(resume)
        if (folder / "cfg.yaml").is_file():
            return folder / "cfg.yaml"
    raise InputError("Name a recipe or a YAML file, as in --config yolov5s.yaml. See --help.")


def _supervise(arguments: list[str], config: Config) -> int:
    """Start the ranks. The run is named here, so that a restart finds it."""
    folder = run_folder(config)
    if folder is None and config.max_restarts:
        folder = Path(config.save_dir, time.strftime("%Y.%m.%d-%H.%M.%S")).expanduser()
        arguments = [*arguments, f"--name={folder.name}"]

    def restart() -> list[str]:
        if folder is None or not (folder / "cfg.yaml").exists():
            return arguments
        return [*arguments, f"--save_dir={folder.parent}", f"--name={folder.name}", "--resume=auto"]

    return run_ranks(["train", *arguments], len(config.devices), config.max_restarts, lambda: ["train", *restart()])


def main(arguments: list[str]) -> int:
    flags = [*_INPUTS, *config_flags()]
    if wants_help(arguments):
        print(format_help(_INTRODUCTION, flags))
        return 0
    settings = parse_flags(arguments, flags)
    path = settings.pop("config", None) or _config_of_resumed_run(settings)
    config, layout = load_config(path, settings), detect_layout()
    if not layout.launcher and (len(config.devices) > 1 or config.max_restarts):
        return _supervise(arguments, config)
    if config.max_restarts and layout.launcher != "devices":
        raise InputError(
            f"max_restarts cannot restart {layout.launcher}'s ranks. Rerun the command with --resume auto."
        )
    command = psutil.Process().parent() if layout.launcher == "devices" else None  # it outlasts restarts
    started = time.monotonic() - (time.time() - (command or psutil.Process()).create_time())
    if layout.launcher == "mpirun":
        outlive_mpirun(speaks=layout.rank == 0)
    from mindyolo.jobs.training import run_training

    run_training(config, started=started)
    return 0
