"""Chooses a run's folder and the state that it goes on from."""

import logging
from collections.abc import Mapping
from typing import Any

from mindyolo.checkpoint.retention import Retention
from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.checkpoint.state import State, load_state, model_documents, states_in
from mindyolo.config.run_paths import run_folder, state_folder
from mindyolo.config.settings import RunSettings
from mindyolo.errors import InputError
from mindyolo.io.files import link_atomic, user_path

logger = logging.getLogger(__name__)


def claim_folder(config: RunSettings) -> RunFolder:
    path = run_folder(config)
    folder = RunFolder(path) if path else RunFolder.timestamped(user_path(config.save_dir))
    folder.claim()
    return folder


def source_folder(config: RunSettings, folder: RunFolder) -> RunFolder:
    return folder if config.resume in ("", "auto") else RunFolder(state_folder(config.resume))


def find_state(config: RunSettings, folder: RunFolder) -> State | None:
    source = source_folder(config, folder)
    if folder.holds_run() and (not config.resume or not source.path.samefile(folder.path)):
        raise InputError(
            f"{folder.path} already holds a run. Continue it with --resume auto, or choose another --name."
        )
    if not config.resume:
        return None
    picked = user_path(config.resume)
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
    source = source_folder(config, folder)
    if not source.path.samefile(folder.path):
        for path in source.manifests.glob("*.gz"):
            link_atomic(path, folder.manifests / path.name)
        for model, own in model_documents(document).items():
            for name in Retention(**own["retention"]).best_files:
                path = source.of_model(model).best_weights / name
                if path.exists():
                    link_atomic(path, folder.of_model(model).best_weights / name)
