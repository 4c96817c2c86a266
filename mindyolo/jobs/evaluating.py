"""An evaluation job: find out what a weight file is, and score it."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mindyolo import build
from mindyolo.checkpoint.folder import RunFolder
from mindyolo.checkpoint.transfer import class_count, fit_weights, stored_anchors
from mindyolo.checkpoint.weights import Weights, load_weights
from mindyolo.config.loading import build_config, read_layers
from mindyolo.config.problems import Layer
from mindyolo.config.recipes import SHIPPED, find_config, shipped_recipes
from mindyolo.config.schema import Config
from mindyolo.config.sources import SOURCE_KEYS
from mindyolo.data.dataset import Dataset
from mindyolo.errors import InputError, RunError
from mindyolo.files import write_atomic
from mindyolo.jobs.session import Session, open_session
from mindyolo.metrics.table import headline, score_table
from mindyolo.models.assembly import scaled_width
from mindyolo.models.network import ROW_PREFIX

logger = logging.getLogger(__name__)
# What a config says about its training run has no bearing on an evaluation.
_OF_TRAINING = {
    "name": "",
    "save_dir": "./runs_test",
    "resume": "",
    "devices": [],
    "max_restarts": 0,
    "batch_size": None,
}


def _recipe_of(weights: Weights) -> Path:
    """The shipped recipe that has the head row and first width of one of upstream's files."""
    stem = weights.tensors.get(f"{ROW_PREFIX}0.conv.weight")
    for path in shipped_recipes():
        network = build_config(read_layers(path)).network
        rows = network.rows(nc=1)
        same_head = f"{ROW_PREFIX}{len(rows) - 1}.anchors" in weights.tensors
        if same_head and stem is not None and len(stem) == scaled_width(rows[0].arguments[0], network):
            return path
    raise InputError(f"{weights.path} does not describe its network, and fits no shipped recipe. Give its --config.")


def _layers_of(weights: Weights) -> list[Layer]:
    """Settings from the file itself. Its dataset is that of the run it lies in, or else the recipes' default."""
    if not weights.description:
        recipe = _recipe_of(weights)
        return [*read_layers(recipe), (str(recipe), {"recipe_name": recipe.stem})]
    layers = read_layers(SHIPPED / "coco.yaml")
    for folder in weights.path.absolute().parents[1:3]:
        if (config := RunFolder(folder).config).is_file() and weights.path.absolute().is_relative_to(
            folder / "weights"
        ):
            data = build_config(read_layers(config)).data
            keys = {*SOURCE_KEYS, "dataset_dir", "dataset_name", "cache_dir", "names"}
            layers = [(str(config), {"data": data.model_dump(include=keys)})]
    return [*layers, (str(weights.path), {"ms_amp_level": "auto", **weights.description["settings"]})]


def load_eval_config(path: str | Path | None, overrides: Mapping[str, Any]) -> tuple[Config, Weights]:
    """The config's settings, or with none the weight file's own, under `overrides`."""
    flags: Layer = ("The command line", dict(overrides))
    if path is not None:
        layers = [*read_layers(find_config(path)), ("eval", _OF_TRAINING)]
        file = build_config([*layers, flags]).weight
    else:  # the flags may still find the file through ckpt_url
        file = build_config([*read_layers(shipped_recipes()[0]), (flags[0], _paths_only(overrides))]).weight
    if not file:
        raise InputError("Name the weights to evaluate: --weight runs/NAME/weights/best.ckpt")
    weights = load_weights(Path(file).expanduser())
    if path is None:
        layers = [*_layers_of(weights), ("eval", _OF_TRAINING)]
    elif weights.description.get("settings", {}).get("single_cls"):
        layers.append((file, {"single_cls": True}))
    return build_config([*layers, flags]), weights


def _paths_only(overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in overrides.items() if key in ("weight", "ckpt_url", "ckpt_dir", "enable_modelarts")
    }


def _with_stored_anchors(config: Config, weights: Weights) -> Config:
    """Boxes mean something only with the anchors that the weights were trained on."""
    anchors, network = stored_anchors(weights), config.network
    if anchors is None or [len(level) for level in anchors] != [len(level) for level in network.anchors]:
        return config
    if any(
        abs(a - b) > 1e-3 for level in zip(anchors, network.anchors, strict=True) for a, b in zip(*level, strict=True)
    ):
        logger.warning("%s was trained with other anchors than the config's; its own are used.", weights.path)
    return config.model_copy(update={"network": network.model_copy(update={"anchors": anchors})})


def _open_dataset(config: Config, weights: Weights, split: str, session: Session) -> Dataset:
    count = class_count(weights, config.network)
    if config.single_cls and count != 1:
        raise InputError(f"single_cls needs weights of one class, but {weights.path} has {count}. Leave the flag out.")
    dataset = session.open_dataset(config, [split.partition("/")[0]], None if config.single_cls else weights.names)
    if count not in (None, len(dataset.names)):
        raise InputError(
            f"{weights.path} predicts {count} classes and the dataset has {len(dataset.names)}. "
            "List the weights' classes, in their order, as data.names."
        )
    return dataset


def _make_folder(config: Config) -> str:
    parent = Path(config.save_dir).expanduser()
    return str(parent / config.name if config.name else RunFolder.timestamped(parent).path)


def run_evaluation(
    config: Config, weights: Weights, split: str, json_path: Path | None = None, notices: Sequence[str] = ()
) -> dict[str, Any]:
    """Returns the scores; with several named sets, the first's, and all of them under `sets`."""
    if split.partition("/")[0] not in ("train", "val", "test"):
        raise InputError(f"The split '{split}' is not one of train, val, test, or a named set such as val/night.")
    if json_path and (json_path.is_dir() or any(parent.is_file() for parent in json_path.parents)):
        raise InputError(f"--json {json_path} cannot be written: give the path of a file.")
    with open_session(config, notices) as session:
        group, config = session.group, _with_stored_anchors(build.resolve_precision(config, session.target), weights)
        dataset = _open_dataset(config, weights, split, session)
        eval_sets = build.create_eval_sets(config, dataset, split, group.size)
        if not weights.description:
            classes = ", ".join(dataset.names[:5]) + ", ..." * (len(dataset.names) > 5)
            logger.info("The file names no classes or image size: taking %s, at %d px.", classes, config.img_size)
        network = build.create_eval_network(config, len(dataset.names))
        tensors = fit_weights(weights, network, network.initial_tensors(0), dataset.names, strict=True, training=False)
        folder = RunFolder(Path(group.on_leader("making the output folder", lambda: _make_folder(config))))
        evaluator = build.create_evaluator(config, network, dataset.names, group, folder.wait_lock)
        records = [evaluator.evaluate(tensors, eval_set) for eval_set in eval_sets]
        for record in records:
            logger.info("%s: %s\n%s", record["split"], headline(record), score_table(record))
        scores = records[0] | ({"sets": {record["split"]: record for record in records}} if len(records) > 1 else {})
        scores["format_version"] = 1
        try:
            session.output.log_to(folder.path / "logs" / f"eval_rank_{group.rank}.log")
            for path in filter(None, (folder.path / "eval.json", json_path) if group.is_leader else ()):
                write_atomic(path, json.dumps(scores, indent=2, ensure_ascii=False) + "\n")
        except OSError as error:
            raise RunError(f"Writing {error.filename} failed: {error.strerror}.") from None
        logger.info("The scores are in %s", json_path or folder.path / "eval.json")
    return scores
