"""Opens the weights that a config names: a file, a URL, or the recipe's published checkpoint."""

import os
from dataclasses import replace
from pathlib import Path

from mindyolo.checkpoint.download import download
from mindyolo.checkpoint.weights import Weights, load_weights
from mindyolo.cloud.staging import local_weights
from mindyolo.config.cloud_flags import is_archive
from mindyolo.config.load import load_config
from mindyolo.config.recipes import COCO_WEIGHTS, PUBLISHED, is_url, shipped_recipes
from mindyolo.config.rows import Activation
from mindyolo.config.schema import Config
from mindyolo.errors import InputError
from mindyolo.export.backends import is_exported, load_exported
from mindyolo.io.addresses import is_remote
from mindyolo.io.cache_dir import cache_folder
from mindyolo.io.text import read_yaml


def _layers(config: Config) -> object:
    """What decides a network's tensors and their meaning, however its rows are spelt."""
    network = config.network
    rows = [(row.sources, row.repeats, row.layer, row.arguments[:1]) for row in network.rows(nc=1)]
    return rows, network.width_multiple, network.max_channels, network.uses("Mish"), network.uses("LeakyReLU")


def _published(config: Config) -> tuple[str, list[str] | None]:
    """The address and classes of the checkpoint of the shipped recipe that has this network."""
    urls = read_yaml(PUBLISHED)
    for path in shipped_recipes():
        if path.parent.name == config.network.model_name and _layers(recipe := load_config(path)) == _layers(config):
            if path.stem not in urls:
                raise InputError(f"No checkpoint of {path.stem} is published. Train it from scratch, or give a file.")
            mirror = os.environ.get("MINDYOLO_WEIGHTS_URL")
            url = urls[path.stem]
            return f"{mirror.rstrip('/')}/{url.rpartition('/')[2]}" if mirror else url, recipe.data.names
    raise InputError("--weight coco needs the layers of a shipped recipe, and this config has others. Give a file.")


def _meaning(config: Config) -> dict[str, object]:
    values = (value for row in config.network.rows(nc=1) for value in (*row.arguments, *row.keywords.values()))
    activations = {value for value in values if isinstance(value, Activation) and value.name != "SiLU"}
    return {"activations": activations, "pixel scale": config.data.pixel_scale, "channel order": config.data.rgb}


def other_meaning(weights: Weights, config: Config) -> str:
    """Says so if the file was trained with settings that its tensors' shapes do not show, and `config` has others."""
    if "settings" not in weights.description:
        return ""
    stored = _meaning(Config.model_validate(weights.description["settings"]))
    own = _meaning(config)
    others = " and ".join(key for key in own if stored[key] != own[key])
    return others and f"{weights.path} and the config differ in their {others}."


def open_model(written: str, config: Config) -> Weights:
    """Weights, or an exported file."""
    if written == COCO_WEIGHTS:
        url, names = _published(config)
        weights = load_weights(download(url, cache_folder(config.data.cache_dir)))
        return replace(weights, description={"names": names} | weights.description)
    if is_url(written):
        if is_exported(written.partition("?")[0]):
            raise InputError("Only .ckpt files are downloaded. Fetch an exported file yourself, and give its path.")
        return load_weights(download(written, cache_folder(config.data.cache_dir)))
    if is_remote(written) or is_archive(written) or is_archive(written.rpartition("/")[0]):
        path = local_weights(written, config)
    elif "://" in written:
        raise InputError(
            f"{written.partition('://')[0]}:// cannot be read. Give a file, or an http, obs or s3 address."
        )
    else:
        path = Path(written).expanduser()
    return load_exported(path) if is_exported(path.name) else load_weights(path)


def open_weights(written: str, config: Config) -> Weights:
    if is_exported(written):
        raise InputError(f"{written} is an exported file, which can only predict and be scored. Give a .ckpt file.")
    return open_model(written, config)
