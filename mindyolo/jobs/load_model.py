"""Finds out what a weight file is, and makes the network that runs it."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.checkpoint.transfer import class_count, fit_weights, stored_anchors
from mindyolo.checkpoint.weights import Weights
from mindyolo.config.auto import refuse_auto_batch
from mindyolo.config.data_paths import SOURCE_KEYS
from mindyolo.config.errors import Overlay
from mindyolo.config.load import build_config, load_config, read_layers
from mindyolo.config.recipes import COCO_WEIGHTS, SHIPPED, find_config, shipped_recipes
from mindyolo.config.registry import load_plugins
from mindyolo.config.schema import Config
from mindyolo.data.datasets.classes import SINGLE_CLASS, configured_names
from mindyolo.distributed.heartbeat import Heartbeat
from mindyolo.distributed.launcher_env import detect_rank_info
from mindyolo.engine.inference import Forward, NativeForward
from mindyolo.errors import InputError
from mindyolo.export.backends import Exported, ExportedForward
from mindyolo.io.text import read_yaml
from mindyolo.jobs import build
from mindyolo.jobs.banner import FOR_INFERENCE
from mindyolo.jobs.weight_sources import open_model, other_meaning
from mindyolo.models.build import create_model, scaled_width
from mindyolo.models.network import ROW_PREFIX
from mindyolo.runtime.host import core_share

logger = logging.getLogger(__name__)
_ROOTS = {"data_url", "multi_data_url"}
# What a config says about its training run has no bearing on the use of its weights.
_OF_TRAINING = {"name": "", "resume": "", "devices": [], "max_restarts": 0, "batch_size": None}
_FIXED_BY_EXPORT = ("network", "data.test_transforms", "plugins", "ms_amp_level")
# COCO numbers its 80 classes from 1 to 90, without these.
_NOT_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


def _fits(config: Config, weights: Weights) -> bool:
    count = class_count(weights, config.network)
    rows = config.network.rows(nc=1)
    first = next(row for row in rows if row.arguments)
    stems = (v for name, v in weights.tensors.items() if name.startswith(f"{ROW_PREFIX}{first.index}."))
    if not count or len(next(stems, ())) != scaled_width(first.arguments[0], config.network):
        return False  # which spares building most of the networks
    network = create_model(config.network, count)
    shapes = {name: values.shape for name, values in (network.named_parameters() | network.constants()).items()}
    return shapes == {name: values.shape for name, values in weights.tensors.items()}


def _recipe_of(weights: Weights, hint: str) -> Path:
    """The shipped recipe that has the tensors of one of upstream's files."""
    found = [path for path in shipped_recipes() if _fits(load_config(path), weights)]
    if len(found) != 1:
        fits = f"fits {' and '.join(path.stem for path in found)} alike" if found else "fits no shipped recipe"
        raise InputError(f"{weights.path} does not describe its network, and {fits}. {hint}")
    return found[0]


def _layers_of(weights: Weights, hint: str) -> list[Overlay]:
    """Settings from the file itself. Its dataset is that of the run it lies in, or else the recipes' default."""
    if not weights.description:
        recipe = _recipe_of(weights, hint)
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


def _paths_only(overrides: Mapping[str, Any]) -> dict[str, Any]:
    keys = ("weight", "ckpt_url", "ckpt_dir", "pretrain_url", "enable_modelarts", "data.cache_dir")
    return {key: value for key, value in overrides.items() if key in keys}


def with_stored_anchors(config: Config, weights: Weights) -> Config:
    """Boxes mean something only with the anchors that the weights were trained on."""
    anchors = stored_anchors(weights)
    network = config.network
    if anchors is None or [len(level) for level in anchors] != [len(level) for level in network.anchors]:
        return config
    if any(
        abs(a - b) > 1e-3 for level in zip(anchors, network.anchors, strict=True) for a, b in zip(*level, strict=True)
    ):
        logger.warning("%s was trained with other anchors than the config's; its own are used.", weights.path)
    return config.model_copy(update={"network": network.model_copy(update={"anchors": anchors})})


def _as_exported(config: Config, file: Exported, overrides: Mapping[str, Any]) -> Config:
    size = file.description["img_size"]
    if (config.img_size != size and "img_size" in overrides) or (config.rect and "rect" in overrides):
        raise InputError(f"{file.path} takes only {size}x{size} images. Export it again, or use the .ckpt file.")
    if fixed := [key for key in overrides if key.startswith(_FIXED_BY_EXPORT)]:
        logger.warning("%s has no effect on an exported file.", " and ".join(fixed))
    if file.is_onnx and config.device_target not in ("auto", "CPU"):
        logger.warning("device_target has no effect: an ONNX file runs on CPU here.")
    batch = config.per_batch_size if "per_batch_size" in overrides else file.description["batch_size"]
    update = {"img_size": size, "rect": False, "per_batch_size": batch}
    return config.model_copy(update=update | ({"device_target": "CPU"} if file.is_onnx else {}))


def open_trained(
    settings: Mapping[str, Any], defaults: Mapping[str, Any], hint: str = "Give its --config."
) -> tuple[Config, Weights]:
    """Those of the `config` in `settings`, or with none the weight file's own; then `defaults`; then the others.

    `hint` is the advice for a file whose network cannot be told.
    """
    overrides = {key: value for key, value in settings.items() if key != "config"}
    refuse_auto_batch(overrides)
    path = settings.get("config")
    flags = ("The command line", overrides)
    if path is not None:
        layers = [*read_layers(find_config(path)), ("the command", _OF_TRAINING | dict(defaults))]
        config = build_config([*layers, flags], check_names=False)
    else:  # the flags may still find the file through ckpt_url
        config = build_config([*read_layers(shipped_recipes()[0]), (flags[0], _paths_only(overrides))])
        if config.weight == COCO_WEIGHTS:
            raise InputError("--weight coco needs a recipe, as in --config yolov5s.yaml.")
    if not (file := config.weight):
        raise InputError("Name the weights to use: --weight runs/NAME/weights/best.ckpt")
    weights = open_model(file, config)
    if path is None:
        other_data = any(key.partition(".")[0] == "data" and key != "data.cache_dir" for key in overrides)
        roots = dict.fromkeys(_ROOTS if other_data else (), "")
        layers = [*_layers_of(weights, hint), ("the command", _OF_TRAINING | dict(defaults) | roots)]
    elif weights.description.get("settings", {}).get("single_cls"):
        layers.append((file, {"single_cls": True}))
    config = build_config([*layers, flags], check_names=False)
    if difference := other_meaning(weights, config):
        raise InputError(f"{difference} Leave out --config, or give the one that it was trained with.")
    if config.single_cls and (count := classes_in(weights, config)) != 1:
        raise InputError(f"single_cls needs weights of one class, but {weights.path} has {count}. Leave the flag out.")
    return _as_exported(config, weights, overrides) if isinstance(weights, Exported) else config, weights


def classes_in(weights: Weights, config: Config) -> int | None:
    return len(weights.description["names"]) if isinstance(weights, Exported) else class_count(weights, config.network)


def class_names(weights: Weights, config: Config, settings: Mapping[str, Any]) -> list[str]:
    """Where there is no dataset: the command's names, else the file's, else the config's, else numbers."""
    listed = configured_names(config.data)
    count = classes_in(weights, config) or 1
    if "data.names" in settings or "names" in settings.get("data", {}):
        if len(listed) != count:
            raise InputError(f"data.names has {len(listed)} names, but {weights.path} predicts {count} classes.")
        return listed
    if weights.names or config.single_cls:
        return weights.names or [SINGLE_CLASS]
    names = listed if len(listed) == count else list(map(str, range(count)))
    logger.warning(
        "%s names no classes or image size: taking %s, at %d px. Give others as --data.names and --img_size.",
        *(weights.path, ", ".join(names[:5]) + ", ..." * (count > 5), config.img_size),
    )
    return names


def category_ids(weights: Weights, names: Sequence[str]) -> list[int]:
    """For COCO results: the ids of the dataset that trained the weights, else COCO's for its classes, else numbers."""
    if stored := weights.description.get("category_ids"):
        return list(stored)
    if list(names) == read_yaml(SHIPPED / "coco.yaml")["data"]["names"]:
        return [number for number in range(1, 91) if number not in _NOT_COCO_IDS]
    return list(range(len(names)))


def native_forward(config: Config, weights: Weights, names: Sequence[str], heartbeat: Heartbeat) -> NativeForward:
    load_plugins(config.plugins)
    forward = build.create_forward(with_stored_anchors(config, weights), len(names), heartbeat)
    forward.load(
        fit_weights(weights, forward.network, forward.network.initial_tensors(0), names, strict=True, training=False)
    )
    return forward


def forward_of(config: Config, weights: Weights, names: Sequence[str], heartbeat: Heartbeat) -> Forward:
    if isinstance(weights, Exported):
        return ExportedForward(weights, core_share(detect_rank_info()))
    return native_forward(config, weights, names, heartbeat)


def jobless(settings: Mapping[str, Any]) -> list[str]:
    """Notices for upstream's flags that matter only in training."""
    return ["seed has no effect: nothing here is random."] * ("seed" in settings)
