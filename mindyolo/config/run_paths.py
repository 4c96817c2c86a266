"""Where a config's run lies, worked out without loading MindSpore."""

from pathlib import Path

from mindyolo.config.schema import Config
from mindyolo.errors import InputError


def state_folder(resume: str) -> Path:
    """The run folder of a `--resume` path: a state file, a run's state/, or the run itself."""
    path = Path(resume).expanduser().absolute()
    if path.suffix == ".ckpt":
        raise InputError(f"--resume {resume} is a weight file. Give the run's folder; to fine-tune, use --weight.")
    if not path.exists():
        raise InputError(f"--resume {resume} does not exist. Give 'auto', a run's folder, or a file in its state/.")
    inside = next((folder for folder in (path, *path.parents[:2]) if folder.name == "state"), None)
    return inside.parent if inside else path if path.is_dir() else path.parent


def run_folder(config: Config) -> Path | None:
    """None when the run is to be named after the moment it starts."""
    if config.name or config.resume == "auto":
        return Path(config.save_dir).expanduser() / (config.name or config.recipe_name)
    if not config.resume:
        return None
    source = state_folder(config.resume)
    return source if (source / "cfg.yaml").exists() else None
