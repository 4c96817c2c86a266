"""Compares a state with the command that resumes it. It refuses what would make another run, and logs the rest."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mindyolo.checkpoint.state import model_documents
from mindyolo.config.load import leaves, plain_settings
from mindyolo.config.multi_model import Job
from mindyolo.config.roles import Role, keys_with
from mindyolo.config.schema import Config
from mindyolo.errors import InputError
from mindyolo.jobs.resume_data import Document, ranking_restarts

logger = logging.getLogger(__name__)
_LONGEST_VALUES = 80  # characters
_INITIAL_WEIGHTS = ("weight", "ema_weight", "strict_load", "optimizer.checkpoint_path")
_NEW_RUN = "start a new run from its weights with --weight and another --name"


def check_same_models(document: Mapping[str, Any], job: Job) -> None:
    def listing(names: Iterable[str], mode: str) -> str:
        return f"the models {', '.join(names)}, in {mode}" if any(names) else "one model"

    was = listing(model_documents(document), document.get("mode", ""))
    now = listing(job.models, job.mode)
    if was != now:
        raise InputError(
            f"The run cannot be resumed: it had {was}, and now has {now}. Restore that, or choose another --name."
        )


def check_ranks(global_batch: int, ranks: int) -> None:
    if global_batch % ranks:
        counts = [count for count in range(1, global_batch + 1) if global_batch % count == 0]
        nearest = sorted(sorted(counts, key=lambda count: abs(count - ranks))[:2])
        raise InputError(
            f"The run cannot be resumed on {ranks} ranks, because they cannot share its batch of {global_batch} images "
            f"evenly. Start {' or '.join(map(str, nearest))} ranks with --batch_size {global_batch}, or {_NEW_RUN}."
        )


def plugin_digests(plugins: Sequence[str]) -> dict[str, str]:
    """Of those that are files, by their names."""
    files = [Path(plugin) for plugin in plugins if plugin.endswith(".py")]
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest()[:16] for file in files if file.is_file()}


def _changed_settings(stored: Document, identity: Document) -> dict[str, str]:
    """A description of each change, by its key."""
    # Through the schema, so that a key which is newer than the state has its default.
    old = dict(leaves(plain_settings(Config.model_validate(stored["settings"]))))
    changes = {}
    for key, value in leaves(identity["settings"]):
        if old.get(key, value) != value:  # of batch_size and per_batch_size, only one is stored
            is_short = len(f"{old[key]}{value}") < _LONGEST_VALUES
            changes[key] = (
                f"{key} was {_shown(old[key])} and is now {_shown(value)}" if is_short else f"{key} has changed"
            )
    return changes


def _shown(value: Any) -> str:
    return "not set" if value in (None, "", []) else str(value)


def _loss_switches(settings: Mapping[str, Any]) -> list[Any]:
    """The one callback that changes the training. The others only watch it."""
    return [callback for callback in settings["callback"] if callback["name"] == "YoloxSwitchTrain"]


def _refused_changes(stored: Document, identity: Document, changed: Mapping[str, str]) -> list[str]:
    old = stored["settings"]
    new = identity["settings"]
    refused = [change for key, change in changed.items() if key not in keys_with(Role.MAY_CHANGE_ON_RESUME)]
    if new["epochs"] < old["epochs"]:
        refused.append(f"epochs was {old['epochs']} and is now {new['epochs']}; it can only grow")
    if _loss_switches(old) != _loss_switches(new):
        refused.append("callback has another YoloxSwitchTrain, which changes the loss")
    if stored["global_batch"] != identity["global_batch"]:
        was = stored["global_batch"]
        refused.append(f"the global batch was {was} and is now {identity['global_batch']}; pass --batch_size {was}")
    if stored.get("teacher") != identity.get("teacher"):
        refused.append(f"the teacher has changed; it was {old['teacher'] or 'none'}")
    return refused


def _log_allowed_changes(stored: Document, identity: Document, changed: Mapping[str, str], model: str) -> None:
    prefix = f"{model}: " if model else ""
    if unused := [key for key in changed if key in _INITIAL_WEIGHTS]:
        logger.warning("%sThe new %s has no effect: the weights come from the state.", prefix, " and ".join(unused))
    if others := [change for key, change in changed.items() if key not in _INITIAL_WEIGHTS]:
        logger.info("%sChanged since the state was saved: %s.", prefix, "; ".join(others))
    for name, digest in identity["plugins"].items():
        if stored.get("plugins", {}).get(name, digest) != digest:
            logger.warning("%sThe plugin %s has been edited. From here on, the run uses its new code.", prefix, name)
    if ranking_restarts(stored, identity):
        _, best_name = stored["retention"]["best"][0]
        logger.warning(
            "%sEarlier validation scores cannot be compared with those from here on. So the next evaluation starts "
            "the choice of best.ckpt, and early stopping, again. The best weights so far stay as weights/best/%s.",
            prefix,
            best_name,
        )


def check_same_run(
    stored: Document, identity: Document, model: str, data_changes: Sequence[str] = (), accept_data: bool = False
) -> None:
    """Compare one model's part of a state with this command's settings, global batch, teacher and data."""
    changed = _changed_settings(stored, identity)
    refused = _refused_changes(stored, identity, changed)
    if refused or (data_changes and not accept_data):
        lines = [*refused, *(() if accept_data else data_changes)]
        advice = f"Restore these, or {_NEW_RUN}."
        if not refused:
            advice = "To go on with the data as it is now, add --accept_data_changes True. Otherwise restore it."
        cause = f"The run cannot be resumed, because {model or 'it'} would no longer be the same run:"
        raise InputError("\n  ".join([cause, *lines]) + f"\n{advice}")
    if data_changes:
        logger.warning("%s", "\n  ".join(["The run goes on with changed data:", *data_changes]))
    _log_allowed_changes(stored, identity, changed, model)


def stays_stopped(document: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """A run that a hook stopped is finished, until a setting that could have stopped it changes."""
    return all(document["settings"].get(key) == settings[key] for key in keys_with(Role.RESTARTS_STOPPED_RUN))
