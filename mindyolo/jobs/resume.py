"""Chooses a run's folder and the state that it goes on from, and refuses what would change the run."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mindyolo.checkpoint.retention import Retention
from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.checkpoint.state import State, load_state, member_documents, states_in
from mindyolo.config.load import leaves, plain_settings
from mindyolo.config.multi_model import Job
from mindyolo.config.roles import Role, keys_with
from mindyolo.config.run_paths import run_folder, state_folder
from mindyolo.config.schema import Config
from mindyolo.config.settings import RunSettings
from mindyolo.errors import InputError
from mindyolo.io.files import link_atomic

logger = logging.getLogger(__name__)


def claim_folder(config: RunSettings) -> RunFolder:
    path = run_folder(config)
    folder = RunFolder(path) if path else RunFolder.timestamped(Path(config.save_dir).expanduser())
    folder.claim()
    return folder


def _source(config: RunSettings, folder: RunFolder) -> RunFolder:
    return folder if config.resume in ("", "auto") else RunFolder(state_folder(config.resume))


def find_state(config: RunSettings, folder: RunFolder) -> State | None:
    source = _source(config, folder)
    if folder.holds_run() and (not config.resume or not source.path.samefile(folder.path)):
        raise InputError(
            f"{folder.path} already holds a run. Continue it with --resume auto, or choose another --name."
        )
    if not config.resume:
        return None
    picked = Path(config.resume).expanduser()
    if picked.is_file() and config.resume != "auto":
        state = load_state(picked)
        logger.info("Resuming from %s.", picked)
        return state
    newest = source.newest_state()
    if newest is None and config.resume != "auto":
        raise InputError(f"{source.path} holds no state to resume from. Give a run's folder or a file in its state/.")
    return newest


def take_over(config: RunSettings, folder: RunFolder, document: Mapping[str, Any]) -> None:
    """Make `folder` the home of the state: set later states aside, and bring the kept weights from another folder."""
    for step, path in states_in(folder.states).items():
        if step > document["progress"]["step"]:
            (folder.states / "set-aside").mkdir(exist_ok=True)
            path.replace(folder.states / "set-aside" / path.name)
            logger.info("Moved the later state %s to set-aside/.", path.name)
    source = _source(config, folder)
    if not source.path.samefile(folder.path):
        for member, own in member_documents(document).items():
            for _, name in Retention(**own["retention"]).best:
                path = source.member(member).best_weights / name
                if path.exists():
                    link_atomic(path, folder.member(member).best_weights / name)


def check_same_members(document: Mapping[str, Any], job: Job) -> None:
    def listing(names: Iterable[str], mode: str) -> str:
        return f"the models {', '.join(names)}, in {mode}" if any(names) else "one model"

    was = listing(member_documents(document), document.get("mode", ""))
    now = listing(job.members, job.mode)
    if was != now:
        raise InputError(
            f"The run cannot be resumed: it had {was}, and now has {now}. Restore that, or choose another --name."
        )


def check_same_run(document: Mapping[str, Any], identity: Mapping[str, Any], member: str) -> None:
    """Compare a member's saved `document` with this command's settings, global batch, teacher and data."""
    # Through the schema, so that a key which is newer than the state has its default.
    old = dict(leaves(plain_settings(Config.model_validate(document["settings"]))))
    new = dict(leaves(identity["settings"]))
    changes = []
    for key, value in new.items():
        if key not in keys_with(Role.MAY_CHANGE_ON_RESUME) and old.get(key) != value:
            short = len(f"{old.get(key)}{value}") < 80
            changes.append(f"{key} was {old.get(key)} and is now {value}" if short else f"{key} has changed")
    if new["epochs"] < old["epochs"]:
        changes.append(f"epochs was {old['epochs']} and is now {new['epochs']}; it can only grow")
    if document["global_batch"] != identity["global_batch"]:
        was = document["global_batch"]
        changes.append(f"the global batch was {was} and is now {identity['global_batch']}; pass --batch_size {was}")
    if document.get("teacher") != identity.get("teacher"):
        changes.append(f"the teacher has changed; it was {old['teacher'] or 'none'}")
    for name, fingerprint in identity["splits"].items():
        if document["splits"].get(name, fingerprint) != fingerprint:
            changes.append(f"the images or labels of the split '{name}' have changed")
    if changes:
        raise InputError(
            f"The run cannot be resumed, because {member or 'it'} would no longer be the same run:\n  "
            + "\n  ".join(changes)
            + "\nRestore these, or start a new run from its weights with --weight and another --name."
        )


def stays_stopped(document: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """A run that a hook stopped is finished, until a setting that could have stopped it changes."""
    return all(document["settings"].get(key) == settings[key] for key in keys_with(Role.RESTARTS_STOPPED_RUN))
