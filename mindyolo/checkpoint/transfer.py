"""Fits a weight file to a network, and reports what was and was not loaded."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mindyolo.checkpoint.container import read_ckpt
from mindyolo.checkpoint.weights import Weights
from mindyolo.errors import InputError
from mindyolo.models.heads import BOX_COLUMNS
from mindyolo.models.network import ROW_PREFIX, Network

logger = logging.getLogger(__name__)


def class_count(weights: Weights) -> int | None:
    """How many classes the file's head predicts; None if it has no head."""
    for name, anchors in weights.tensors.items():
        bias = weights.tensors.get(name.removesuffix("anchors") + "m.0.bias")
        if name.endswith(".anchors") and anchors.ndim == 3 and bias is not None:
            return int(len(bias) // anchors.shape[1] - BOX_COLUMNS)
    return None


def stored_anchors(weights: Weights) -> list[list[float]] | None:
    """The anchors that the file was trained with, in the config's form."""
    grid = next((values for name, values in weights.tensors.items() if name.endswith(".anchor_grid")), None)
    return None if grid is None else grid.reshape(len(grid), -1).astype(float).tolist()


def _refit_classes(
    weights: Weights, network: Network, fresh: Mapping[str, np.ndarray], names: Sequence[str]
) -> dict[str, np.ndarray]:
    """The head's tensors for `names`: box outputs and known classes are the file's, other classes start afresh."""
    count, old_names = class_count(weights), weights.names or []
    if count is None or (count == len(names) and old_names in ([], list(names))):
        return {}
    known = {new: old_names.index(name) for new, name in enumerate(names) if name in old_names}
    old_columns = [*range(BOX_COLUMNS), *(BOX_COLUMNS + old for old in known.values())]
    new_columns = [*range(BOX_COLUMNS), *(BOX_COLUMNS + new for new in known)]
    anchors, refitted = network.head.anchor_count, {}
    for name, values in fresh.items():
        stored = weights.tensors.get(name)
        expected = (anchors * (BOX_COLUMNS + count), *values.shape[1:])
        if name.startswith(network.head_prefix) and stored is not None and stored.shape == expected:
            merged = values.reshape(anchors, BOX_COLUMNS + len(names), -1).copy()
            merged[:, new_columns] = stored.reshape(anchors, BOX_COLUMNS + count, -1)[:, old_columns]
            refitted[name] = merged.reshape(values.shape)
    if refitted:
        kept = f"; {len(known)} were matched by name and kept" if known else ""
        logger.warning(
            "%s was trained on %d classes and this run has %d: the class outputs of %d were reset%s.",
            *(weights.path, count, len(names), len(names) - len(known), kept),
        )
    return refitted


def _some(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def fit_weights(
    weights: Weights,
    network: Network,
    fresh: Mapping[str, np.ndarray],
    names: Sequence[str],
    *,
    strict: bool,
    training: bool,
) -> dict[str, np.ndarray]:
    """A value for each of `fresh`'s tensors. For training, other classes and a backbone-only file are allowed."""
    constants = network.constants()
    offered = {name: values for name, values in weights.tensors.items() if name not in constants}
    if training:
        offered |= _refit_classes(weights, network, fresh, names)
    loaded = {name: values for name, values in offered.items() if name in fresh and values.shape == fresh[name].shape}
    backbone = {name for name in fresh if int(name.removeprefix(ROW_PREFIX).split(".")[0]) < network.backbone_rows}
    backbone_only = training and set(offered) == backbone

    problems = []
    if misshapen := [name for name in offered if name in fresh and name not in loaded]:
        shapes = f"{offered[misshapen[0]].shape} in the file, {fresh[misshapen[0]].shape} in the network"
        problems.append(f"another shape: {_some(misshapen)} ({shapes})")
    if unknown := [name for name in offered if name not in fresh]:
        problems.append(f"not in the network: {_some(unknown)}")
    if not backbone_only and (missing := [name for name in fresh if name not in offered]):
        problems.append(f"not in the file: {_some(missing)}")
    if problems and (strict or not loaded):
        trained_as = weights.description.get("settings", {}).get("recipe_name")
        mend = f"It holds {trained_as}: use that config" if trained_as else "Use the config that it was trained with"
        lenient = ", or pass --strict_load False to load only what fits" if training and loaded else ""
        raise InputError(f"{weights.path} does not fit the network. Tensors {'; '.join(problems)}. {mend}{lenient}.")
    if broken := [name for name, values in loaded.items() if not np.isfinite(values).all()]:
        raise InputError(f"{weights.path} holds Inf or NaN in {_some(broken)}. Use an earlier checkpoint of that run.")
    if problems:
        logger.warning("Left out of %s, as strict_load is False: tensors %s.", weights.path, "; ".join(problems))
    part = ": the backbone; the rest starts afresh" if backbone_only else ""
    logger.info("Loaded %d of %d tensors from %s%s.", len(loaded), len(fresh), weights.path, part)
    anchors = stored_anchors(weights)
    if anchors is not None and np.ravel(anchors).tolist() != network.head.anchor_sizes.ravel().tolist():
        logger.warning("%s was trained with other anchors; this run uses those of its config.", weights.path)
    return {name: loaded.get(name, values).astype(np.float32) for name, values in fresh.items()}


def load_momentum(path: Path, like: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The momentum in one of upstream's optim_*.ckpt files, for each tensor of `like`."""
    tensors = {
        name.partition(".")[2]: v for name, v in read_ckpt(path).items() if name.startswith(("moments.", "accum."))
    }
    if unfit := [name for name, values in like.items() if name not in tensors or tensors[name].shape != values.shape]:
        raise InputError(
            f"{path} has no momentum that fits {_some(unfit)}. Give the optim_*.ckpt file of this network."
        )
    logger.info("Loaded the momentum of %d tensors from %s.", len(like), path)
    return {name: tensors[name] for name in like}
