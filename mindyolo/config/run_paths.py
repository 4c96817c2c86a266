"""Finds a run's folder from its settings, without loading MindSpore."""

import os
import shlex
from pathlib import Path

from mindyolo.config.settings import RunSettings
from mindyolo.config.upstream_run import is_upstream_run_config
from mindyolo.errors import InputError
from mindyolo.io.file_kinds import DOWNLOAD_ADVICE, Kind, kind_of
from mindyolo.io.files import user_path

_GIVE_STATE = "Give 'auto', a run's folder, or a file in its state/."


def _is_run(folder: Path) -> bool:
    return (folder / "cfg.yaml").is_file() or (folder / "state").is_dir()


def _check_file(resume: str, path: Path) -> None:
    kind = kind_of(path)
    if kind is Kind.PYTORCH:
        raise InputError(f"--resume {resume} is {kind.value}. Only MindYOLO's own runs can be resumed. {_GIVE_STATE}")
    if kind not in (None, Kind.STATE):
        advice = f"{DOWNLOAD_ADVICE[kind]} " if kind in DOWNLOAD_ADVICE else ""
        advice += f"To resume its run, give {path.parent}." if _is_run(path.parent) else _GIVE_STATE
        raise InputError(f"--resume {resume} is {kind.value}, not a training state. {advice}")


def _check_folder(resume: str, path: Path) -> None:
    config = path / "cfg.yaml"
    if is_upstream_run_config(config):
        raise InputError(
            f"--resume {resume} is a run of upstream MindYOLO, which saves too little to be resumed. "
            f"Start a new run with --config {shlex.quote(str(config))}, and one of its checkpoints as --weight."
        )
    if _is_run(path) or "state" in (path.name, path.parent.name, path.parent.parent.name):
        return
    runs = [path.parent] if _is_run(path.parent) else sorted(file.parent for file in path.glob("*/cfg.yaml"))
    advice = f"Give a run's own folder, such as {runs[-1]}." if runs else _GIVE_STATE
    raise InputError(f"--resume {resume} is not a run's folder, and holds no state to resume from. {advice}")


def state_folder(resume: str) -> Path:
    """The run folder of a `--resume` path: a state file, a run's state/, or the run itself."""
    path = user_path(resume).absolute()
    if path.suffix == ".ckpt":
        raise InputError(f"--resume {resume} is a weight file. Give the run's folder; to fine-tune, use --weight.")
    if not os.path.exists(path):
        raise InputError(f"--resume {resume} does not exist. {_GIVE_STATE}")
    if path.is_dir():
        _check_folder(resume, path)
    else:
        _check_file(resume, path)
    for folder in (path, *path.parents[:2]):
        if folder.name == "state":
            return folder.parent
    return path if path.is_dir() else path.parent


def run_folder(run: RunSettings) -> Path | None:
    """The run's folder, or None if it is to be named with a timestamp."""
    if run.name or run.resume == "auto":
        return user_path(run.save_dir) / (run.name or run.recipe_name)
    if not run.resume:
        return None
    source = state_folder(run.resume)
    return source if (source / "cfg.yaml").exists() else None
