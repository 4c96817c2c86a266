"""Writes checkpoints in the background: the weights, then the state. Only then are old files deleted."""

import shlex
import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mindyolo.checkpoint.retention import tidy
from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.checkpoint.state import State, save_state, state_name
from mindyolo.checkpoint.weights import save_weights
from mindyolo.errors import RunError
from mindyolo.io.files import PARTIAL_SUFFIX, Lock, link_atomic
from mindyolo.io.os_errors import cause_and_advice

_MAX_QUEUED = 3  # each waiting commit holds a copy of the weights in memory


@dataclass
class WeightFiles:
    """What is written to one model's weights/ folder."""

    raw: Mapping[str, np.ndarray]
    averaged: Mapping[str, np.ndarray] | None
    description: Mapping[str, Any]
    revision: tuple[int, int]
    """The step, and a number that changes when a hook sets the weights."""
    latest_name: str = ""
    """Set at the end of an epoch."""
    best_name: str = ""
    """Set when the weights are among the best."""
    scored: Mapping[str, np.ndarray] | None = None
    """The weights that were scored, if a hook has changed them since."""


@dataclass(frozen=True)
class Commit:
    """One checkpoint: a state, and the weight files that it refers to."""

    state: State
    files: Mapping[str, WeightFiles]
    """By the model's name."""


class CheckpointWriter:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._queue: deque[Commit | None] = deque()
        self._changed = threading.Condition()
        self._error: Exception | None = None
        self._revisions: dict[str, tuple[int, int]] = {}  # of each model's last.ckpt
        for path in folder.path.rglob(f".*{PARTIAL_SUFFIX}"):  # left by a killed run
            path.unlink()
        self._thread = threading.Thread(target=self._work, name="checkpoint writer", daemon=True)
        self._thread.start()

    def submit(self, commit: Commit) -> None:
        """Return at once, unless the disk has fallen several epochs behind."""
        with self._changed:
            newest = self._queue[-1] if self._queue else None
            if newest and not any(files.latest_name or files.best_name for files in newest.files.values()):
                self._queue.pop()  # it holds nothing that this commit does not replace
            self._changed.wait_for(lambda: len(self._queue) < _MAX_QUEUED or self._error)
            self._queue.append(commit)
            self._changed.notify_all()
        self.check()

    def check(self) -> None:
        """Raise if a save has failed."""
        if isinstance(self._error, OSError):
            raise RunError(
                f"Saving {self._error.filename} failed: {cause_and_advice(self._error)} "
                "The checkpoints before it are intact. "
                f"To continue, run the command again with --resume auto --name {shlex.quote(self._folder.path.name)}."
            )
        if self._error:
            raise self._error

    def close(self) -> None:
        """Finish the commits that are waiting."""
        with self._changed:
            self._queue.append(None)
            self._changed.notify_all()
        self._thread.join()

    def _work(self) -> None:
        while self._error is None:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                commit = self._queue.popleft()
                self._changed.notify_all()
            if commit is None:
                return
            try:
                with Lock(self._folder.save_lock):
                    self._write(commit)
            except Exception as error:
                with self._changed:
                    self._error = error
                    self._changed.notify_all()
            del commit  # frees its copy of the weights while the thread waits

    def _write_weights(self, model: str, files: WeightFiles) -> None:
        folder = self._folder.of_model(model)
        if files.revision != self._revisions.get(model, (0, 0)):  # untrained weights are not worth a last.ckpt
            save_weights(folder.last, files.averaged or files.raw, files.description)
            self._revisions[model] = files.revision
        if files.latest_name and files.averaged:
            save_weights(folder.weights / files.latest_name, files.raw, {**files.description, "ema_updates": None})
            link_atomic(folder.last, folder.weights / f"EMA_{files.latest_name}")
        elif files.latest_name:
            link_atomic(folder.last, folder.weights / files.latest_name)
        if files.scored:
            save_weights(folder.best_weights / files.best_name, files.scored, files.description)
        elif files.best_name:
            link_atomic(folder.last, folder.best_weights / files.best_name)

    def _write(self, commit: Commit) -> None:
        for model, files in commit.files.items():
            self._write_weights(model, files)
        step = commit.state.document["progress"]["step"]
        save_state(self._folder.states / state_name(step), commit.state)
        tidy(self._folder, commit.state.document)
