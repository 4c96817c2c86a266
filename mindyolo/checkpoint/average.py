"""The mean of several weight files."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mindyolo.checkpoint.ckpt_io import write_ckpt
from mindyolo.checkpoint.transfer import stored_anchors
from mindyolo.checkpoint.weights import Weights, load_weights, save_weights
from mindyolo.errors import InputError

logger = logging.getLogger(__name__)
_KEPT = ("names", "category_ids", "settings")
_RELATED = 0.5  # the cosine between two sets of kernels that grew from one start


def _meaning(weights: Weights) -> dict[str, object]:
    settings = weights.description.get("settings", {})
    rows = [settings.get("network", {}).get(key) for key in ("backbone", "head", "replace_rows", "stride")]
    shapes = {name: values.shape for name, values in weights.tensors.items()}
    found = {"tensors": shapes, "anchors": stored_anchors(weights)}
    return found | ({"classes": weights.names, "layers": rows, "input format": settings["data"]} if settings else {})


def _check_fits(first: Weights, other: Weights) -> None:
    own = _meaning(first)
    theirs = _meaning(other)
    if differing := [what for what in own if theirs.get(what, own[what]) != own[what]]:
        raise InputError(
            f"{first.path} and {other.path} differ in their {' and '.join(differing)}, so they have no average. "
            "Give files of one network that was trained on the same classes."
        )
    if not all(np.isfinite(values).all() for values in other.tensors.values()):
        raise InputError(f"{other.path} holds Inf or NaN. Leave it out.")
    pairs = [(v.ravel(), other.tensors[name].ravel()) for name, v in first.tensors.items() if name.endswith(".weight")]
    if np.median([a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30) for a, b in pairs] or [1]) < _RELATED:
        logger.warning("%s and %s are hardly alike, so their mean may find nothing. Score it.", first.path, other.path)


def average(paths: Sequence[Path], output: Path) -> None:
    """It takes the description of the first file that has one."""
    first = load_weights(paths[0])
    sums = dict[str, np.ndarray]()
    for path in paths:
        _check_fits(first, other := load_weights(path))
        first = first if first.description else other
        sums = {name: sums.get(name, 0) + values.astype(np.float64) for name, values in other.tensors.items()}
    tensors = {name: np.asarray(values / len(paths), first.tensors[name].dtype) for name, values in sums.items()}
    if first.description:
        save_weights(output, tensors, {key: value for key, value in first.description.items() if key in _KEPT})
    else:
        write_ckpt(output, tensors)
