"""`mindyolo check`: say what a dataset holds and what is wrong with it, before any training."""

import argparse
import json
import os
import re
from pathlib import Path

from rich.console import Console

from mindyolo.cli.help import add_help_all
from mindyolo.config.data_paths import ARCHIVE_SUFFIXES
from mindyolo.config.load import load_config
from mindyolo.data.datasets import Dataset, inspect_dataset
from mindyolo.data.datasets.discovery.resolve_images import dataset_folder
from mindyolo.errors import InputError
from mindyolo.io.cache_dir import cache_folder
from mindyolo.io.files import write_atomic
from mindyolo.visualize.annotator import Annotator
from mindyolo.visualize.dataset_report import print_report, say
from mindyolo.visualize.dataset_samples import draw_samples
from mindyolo.visualize.dataset_summary import summarise

_DEFAULT_RECIPE = "yolov5s.yaml"
_DEFAULT_FOLDER = "runs_check"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mindyolo check",
        description="Report on a dataset and draw some of its images. The exit code is 2 if a run would stop on it.",
        epilog="Example: mindyolo check datasets/pets --img_size 640",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("dataset", nargs="?", metavar="D", help="a dataset folder or archive, a YOLO data.yaml or a COCO JSON file")
    add("--data", metavar="D", help="the same, as train.py takes it")
    add("-c", "--config", metavar="C", help="take the anchors, the image size and, without D, the dataset from here")
    add("--img_size", type=int, metavar="N", help="the input size at which boxes are measured (default: 640)")
    add("--json", type=Path, metavar="F", help="write all figures and problems to this file")
    add("--save_dir", type=Path, metavar="DIR", help=f"where the picture of samples goes (default: {_DEFAULT_FOLDER})")
    add_help_all(parser)
    return parser


def _write(path: Path, content: bytes) -> None:
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):  # /dev/stdout must not be replaced
            path.write_bytes(content)
        else:
            write_atomic(path, content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def _samples_folder(dataset: Dataset, path: str, cache_dir: str) -> Path:
    """Under the working folder, unless that is read-only or is part of the dataset."""
    here = Path.cwd()
    roots = [Path(split.path(0)).parent.resolve() for split in dataset.splits.values() if len(split)]
    if path and not path.lower().endswith(ARCHIVE_SUFFIXES):
        given = Path(path).expanduser().resolve()
        roots.append(given if given.is_dir() else Path(dataset_folder(str(given))))
    if os.access(here, os.W_OK) and not any(here.is_relative_to(root) for root in roots):
        return Path(_DEFAULT_FOLDER)
    return cache_folder(cache_dir) / "check"


def _dataset_name(path: str) -> str:
    """A name for files: that of the dataset's folder or archive."""
    source = Path(os.path.abspath(path or "dataset"))
    name = source.parent.name if source.stem == "data" else source.stem
    return re.sub(r"[^\w.-]+", "_", name) or "dataset"


def _save_samples(console: Console, dataset: Dataset, file: Path) -> None:
    annotator = Annotator(dataset.names)
    if content := draw_samples(dataset, annotator):
        _write(file, content)
        say(console, f"Labelled samples: {file}")
    if annotator.undrawn:
        say(console, annotator.notice(), "yellow")


def main(argv: list[str]) -> None:
    arguments = _parser().parse_args(argv)
    path = arguments.dataset or arguments.data
    given_twice = arguments.dataset and arguments.data
    if given_twice or not (path or arguments.config):
        raise InputError("Give one dataset: `mindyolo check PATH`, or --config for the one that a config names.")
    overrides = {"img_size": arguments.img_size, "data": path}
    overrides = {key: value for key, value in overrides.items() if value is not None}
    config = load_config(arguments.config or _DEFAULT_RECIPE, overrides)
    dataset = inspect_dataset(config.data)
    summary = summarise(dataset, config.img_size, config.network.anchors, config.loss.anchor_t)
    if arguments.json:
        text = json.dumps(summary, indent=1, ensure_ascii=False) + "\n"
        _write(arguments.json, text.encode(errors="backslashreplace"))  # which is JSON's own spelling of a surrogate

    console = Console()
    print_report(console, summary, dataset.findings)
    name = _dataset_name(config.data.path or config.data.dataset_name)
    folder = arguments.save_dir or _samples_folder(dataset, config.data.path, config.data.cache_dir)
    _save_samples(console, dataset, folder / f"{name}.jpg")
    if errors := dataset.findings.errors():
        raise InputError(f"A run would stop on this dataset. {errors[0]}")
    say(console, "No errors." if summary["problems"] else "No problems.", "bold green")
