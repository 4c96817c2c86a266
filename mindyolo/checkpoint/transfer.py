"""Fits a weight file to a network, and reports what was and was not loaded."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mindyolo.checkpoint.ckpt_io import read_ckpt
from mindyolo.checkpoint.weights import Weights
from mindyolo.config.sections import NetworkConfig
from mindyolo.errors import InputError
from mindyolo.models.build import head_class
from mindyolo.models.network import ROW_PREFIX, Network

logger = logging.getLogger(__name__)


def class_count(weights: Weights, config: NetworkConfig) -> int | None:
    """How many classes the file's head predicts; None if it has no head of this network's."""
    head = head_class(config)
    prefix = f"{ROW_PREFIX}{len(config.backbone) + len(config.head) - 1}."
    anchors = len(config.anchors[0]) // 2 if head.leading_rows else 1
    for name, values in weights.tensors.items():
        if name.endswith(".bias") and re.fullmatch(head.class_outputs, name.removeprefix(prefix)):
            return len(values) // anchors - head.leading_rows
    return None


def stored_anchors(weights: Weights) -> list[list[float]] | None:
    """The anchors that the file was trained with, in the config's form."""
    grid = next((values for name, values in weights.tensors.items() if name.endswith(".anchor_grid")), None)
    if grid is None:  # YOLOv4's tensors do not have them
        return weights.description.get("settings", {}).get("network", {}).get("anchors") or None
    return list(grid.reshape(len(grid), -1).astype(float).tolist())


def _refit_classes(
    weights: Weights, network: Network, fresh: Mapping[str, np.ndarray], names: Sequence[str]
) -> dict[str, np.ndarray]:
    """The head's tensors for `names`: box outputs and known classes are the file's, other classes start afresh."""
    head = network.head
    old_names = weights.names or []
    anchors = max(head.anchor_sizes.shape[1], 1)
    lead = head.leading_rows

    def matching(pattern: str | None) -> list[str]:
        own = (name for name in fresh if name.startswith(network.head_prefix) and name in weights.tensors)
        return [name for name in own if pattern and re.fullmatch(pattern, name.removeprefix(network.head_prefix))]

    outputs = matching(head.class_outputs)
    branch = matching(head.class_branch)
    count = next((len(weights.tensors[name]) // anchors - lead for name in outputs if name.endswith(".bias")), 0)
    if count < 1 or (count == len(names) and old_names in ([], list(names))):
        return {}
    told = (weights.path, count, len(names))
    if count != len(names) and any(weights.tensors[n].shape != fresh[n].shape for n in branch if n not in outputs):
        logger.warning("%s was trained on %d classes and this run has %d: the class branches were reset.", *told)
        return {name: fresh[name] for name in branch}
    known = {new: old_names.index(name) for new, name in enumerate(names) if name in old_names}
    old_rows = [*range(lead), *(lead + old for old in known.values())]
    new_rows = [*range(lead), *(lead + new for new in known)]
    refitted = {}
    for name in outputs:
        merged = fresh[name].reshape(anchors, lead + len(names), -1).copy()
        stored = weights.tensors[name]
        if stored.size == anchors * (lead + count) * merged.shape[2]:
            merged[:, new_rows] = stored.reshape(anchors, lead + count, -1)[:, old_rows]
            refitted[name] = merged.reshape(fresh[name].shape)
    if refitted:
        kept = f"; {len(known)} were matched by name and kept" if known else ""
        logger.warning(
            "%s was trained on %d classes and this run has %d: the class outputs of %d were reset%s.",
            *(*told, len(names) - len(known), kept),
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
        hint = f"It holds {trained_as}: use that config" if trained_as else "Use the config that it was trained with"
        lenient = ", or pass --strict_load False to load only what fits" if training and loaded else ""
        raise InputError(f"{weights.path} does not fit the network. Tensors {'; '.join(problems)}. {hint}{lenient}.")
    if broken := [name for name, values in loaded.items() if not np.isfinite(values).all()]:
        raise InputError(f"{weights.path} holds Inf or NaN in {_some(broken)}. Use an earlier checkpoint of that run.")
    if problems:
        logger.warning("Left out of %s, as strict_load is False: tensors %s.", weights.path, "; ".join(problems))
    part = ": the backbone; the rest starts afresh" if backbone_only else ""
    logger.info("Loaded %d of %d tensors from %s%s.", len(loaded), len(fresh), weights.path, part)
    anchors = stored_anchors(weights)
    own = network.head.anchor_sizes.ravel()
    if anchors is not None and own.size and not np.array_equal(np.ravel(anchors).astype(np.float32), own):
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
