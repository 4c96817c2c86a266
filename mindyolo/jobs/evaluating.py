"""An evaluation job: find out what a weight file is, and score it."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mindyolo import build
from mindyolo.addresses import is_remote, join
from mindyolo.checkpoint.folder import RunFolder
from mindyolo.checkpoint.transfer import class_count, fit_weights, stored_anchors
from mindyolo.checkpoint.weights import Weights
from mindyolo.config.loading import build_config, load_config, read_layers
from mindyolo.config.plugins import load_plugins
from mindyolo.config.problems import Layer
from mindyolo.config.recipes import COCO_WEIGHTS, SHIPPED, find_config, shipped_recipes
from mindyolo.config.schema import Config
from mindyolo.config.sources import SOURCE_KEYS
from mindyolo.data.dataset import Dataset
from mindyolo.errors import InputError, RunError
from mindyolo.files import write_atomic
from mindyolo.jobs.describing import FOR_INFERENCE
from mindyolo.jobs.fetching import open_weights, other_meaning
from mindyolo.jobs.session import Session, open_session
from mindyolo.jobs.uploading import on_this_disk, upload_now
from mindyolo.metrics.table import headline, score_table
from mindyolo.models.assembly import create_model, scaled_width
from mindyolo.models.network import ROW_PREFIX
from mindyolo.runtime import watchdog

logger = logging.getLogger(__name__)
_ROOTS = {"data_url", "multi_data_url"}
# What a config says about its training run has no bearing on an evaluation.
_OF_TRAINING = {
    "name": "",
    "save_dir": "./runs_test",
    "resume": "",
    "devices": [],
    "max_restarts": 0,
    "batch_size": None,
}


def _fits(config: Config, weights: Weights) -> bool:
    count, rows = class_count(weights, config.network), config.network.rows(nc=1)
    first = next(row for row in rows if row.arguments)
    stems = (v for name, v in weights.tensors.items() if name.startswith(f"{ROW_PREFIX}{first.index}."))
    if not count or len(next(stems, ())) != scaled_width(first.arguments[0], config.network):
        return False  # which spares building most of the networks
    network = create_model(config.network, count)
    shapes = {name: values.shape for name, values in (network.named_parameters() | network.constants()).items()}
    return shapes == {name: values.shape for name, values in weights.tensors.items()}


def _recipe_of(weights: Weights) -> Path:
    """The shipped recipe that has the tensors of one of upstream's files."""
    found = [path for path in shipped_recipes() if _fits(load_config(path), weights)]
    if len(found) != 1:
        fits = f"fits {' and '.join(path.stem for path in found)} alike" if found else "fits no shipped recipe"
        raise InputError(f"{weights.path} does not describe its network, and {fits}. Give its --config.")
    return found[0]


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
            run = build_config(read_layers(config), check_names=False)
            keys = {*SOURCE_KEYS, "dataset_dir", "dataset_name", "cache_dir", "names"}
            layers = [(str(config), {"data": run.data.model_dump(include=keys), **run.model_dump(include=_ROOTS)})]
    # Only these keys, so that no file can name code to run.
    own = {key: value for key, value in weights.description["settings"].items() if key in (*FOR_INFERENCE, "data")}
    return [*layers, (str(weights.path), {"ms_amp_level": "auto", **own})]


def load_eval_config(path: str | Path | None, overrides: Mapping[str, Any]) -> tuple[Config, Weights]:
    """The config's settings, or with none the weight file's own, under `overrides`."""
    flags: Layer = ("The command line", dict(overrides))
    if path is not None:
        layers = [*read_layers(find_config(path)), ("eval", _OF_TRAINING)]
        config = build_config([*layers, flags], check_names=False)
    else:  # the flags may still find the file through ckpt_url
        config = build_config([*read_layers(shipped_recipes()[0]), (flags[0], _paths_only(overrides))])
        if config.weight == COCO_WEIGHTS:
            raise InputError("--weight coco needs a recipe, as in --config yolov5s.yaml.")
    if not (file := config.weight):
        raise InputError("Name the weights to evaluate: --weight runs/NAME/weights/best.ckpt")
    weights = open_weights(file, config)
    if path is None:
        other_data = (
            dict.fromkeys(_ROOTS, "")
            if any(key.partition(".")[0] == "data" and key != "data.cache_dir" for key in overrides)
            else {}
        )
        layers = [*_layers_of(weights), ("eval", _OF_TRAINING | other_data)]
    elif weights.description.get("settings", {}).get("single_cls"):
        layers.append((file, {"single_cls": True}))
    return build_config([*layers, flags], check_names=False), weights


def _paths_only(overrides: Mapping[str, Any]) -> dict[str, Any]:
    keys = ("weight", "ckpt_url", "ckpt_dir", "pretrain_url", "enable_modelarts", "data.cache_dir")
    return {key: value for key, value in overrides.items() if key in keys}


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
    parent = Path(on_this_disk(config).save_dir).expanduser()
    return str(parent / config.name if config.name else RunFolder.timestamped(parent).path)


def run_evaluation(
    config: Config, weights: Weights, split: str, json_path: str = "", notices: Sequence[str] = ()
) -> dict[str, Any]:
    """Returns the scores; with several named sets, the first's, and all of them under `sets`."""
    if split.partition("/")[0] not in ("train", "val", "test"):
        raise InputError(f"The split '{split}' is not one of train, val, test, or a named set such as val/night.")
    copy = Path(json_path).expanduser() if json_path and not is_remote(json_path) else None
    if copy and (copy.is_dir() or any(parent.is_file() for parent in copy.parents)):
        raise InputError(f"--json {json_path} cannot be written: give the path of a file.")
    if difference := other_meaning(weights, config):
        raise InputError(f"{difference} Leave out --config, or give the one that it was trained with.")
    load_plugins(config.plugins)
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
        evaluator = build.create_evaluator(config, lambda: network, dataset.names, group, folder.wait_lock)
        records = [evaluator.evaluate(tensors, eval_set) for eval_set in eval_sets]
        for record in records:
            logger.info("%s: %s\n%s", record["split"], headline(record), score_table(record))
        scores = records[0] | ({"sets": {record["split"]: record for record in records}} if len(records) > 1 else {})
        scores["format_version"] = 1
        try:
            session.output.log_to(log := folder.path / "logs" / f"eval_rank_{group.rank}.log")
            for path in filter(None, (folder.path / "eval.json", copy) if group.is_leader else ()):
                write_atomic(path, json.dumps(scores, indent=2, ensure_ascii=False) + "\n")
        except OSError as error:
            raise RunError(f"Writing {error.filename} failed: {error.strerror}.") from None
        remote = join(config.save_dir, folder.path.name) if is_remote(config.save_dir) else ""
        for address in filter(is_remote, (join(remote, "eval.json"), json_path) if group.is_leader else ()):
            group.doing("uploading", watchdog.SLOW)
            upload_now(folder.path / "eval.json", address)
        logger.info("The scores are in %s", json_path or join(remote or str(folder.path), "eval.json"))
        if remote:
            upload_now(log, join(remote, f"logs/{log.name}"))
    return scores
