"""The keys under `data` that hold paths."""

from collections.abc import Callable
from typing import Any

from mindyolo.config.sections import DataConfig

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_SPLIT_KEYS = [f"{split}_{kind}" for split in ("train", "val", "test") for kind in ("set", "img_dir", "anno_path")]
SOURCE_KEYS = ("path", *_SPLIT_KEYS)


def map_paths(data: DataConfig, change: Callable[[str], str]) -> DataConfig:
    """Apply `change` to each path that is relative to the working directory."""

    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: visit(item) for name, item in value.items()}
        if isinstance(value, list):
            return [visit(item) for item in value]
        return change(value) if value else value

    keys = ("path", "dataset_dir") if data.dataset_dir else SOURCE_KEYS
    return data.model_copy(update={key: visit(getattr(data, key)) for key in keys})
