"""Finds a run's folder from its settings, without loading MindSpore."""

from pathlib import Path

from mindyolo.config.settings import RunSettings
from mindyolo.errors import InputError


def state_folder(resume: str) -> Path:
    """The run folder of a `--resume` path: a state file, a run's state/, or the run itself."""
    path = Path(resume).expanduser().absolute()
    if path.suffix == ".ckpt":
        raise InputError(f"--resume {resume} is a weight file. Give the run's folder; to fine-tune, use --weight.")
    if not path.exists():
        raise InputError(f"--resume {resume} does not exist. Give 'auto', a run's folder, or a file in its state/.")
    for folder in (path, *path.parents[:2]):
        if folder.name == "state":
            return folder.parent
    return path if path.is_dir() else path.parent


def run_folder(run: RunSettings) -> Path | None:
    """The run's folder, or None if it is to be named with a timestamp."""
    if run.name or run.resume == "auto":
        return Path(run.save_dir).expanduser() / (run.name or run.recipe_name)
    if not run.resume:
        return None
    source = state_folder(run.resume)
    return source if (source / "cfg.yaml").exists() else None
