"""Writes checkpoints in the background: weights, then the state, and only then deletes what has been outlived."""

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

_MOST_WAITING = 3  # each waiting commit holds a copy of the weights in memory


@dataclass
class WeightFiles:
    """What one member's weights/ gets."""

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
    """Those that earned it, if a hook has changed them since."""


@dataclass(frozen=True)
class Commit:
    state: State
    files: Mapping[str, WeightFiles]
    """By member."""


class CheckpointWriter:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._waiting: deque[Commit | None] = deque()
        self._changed = threading.Condition()
        self._error: Exception | None = None
        self._revisions: dict[str, tuple[int, int]] = {}  # of each member's last.ckpt
        for path in folder.path.rglob(f".*{PARTIAL_SUFFIX}"):  # a killed run's
            path.unlink()
        self._thread = threading.Thread(target=self._work, name="checkpoint writer", daemon=True)
        self._thread.start()

    def submit(self, commit: Commit) -> None:
        """Return at once, unless the disk has fallen several epochs behind."""
        with self._changed:
            newest = self._waiting[-1] if self._waiting else None
            if newest and not any(files.latest_name or files.best_name for files in newest.files.values()):
                self._waiting.pop()  # it holds nothing that this commit does not replace
            self._changed.wait_for(lambda: len(self._waiting) < _MOST_WAITING or self._error)
            self._waiting.append(commit)
            self._changed.notify_all()
        self.check()

    def check(self) -> None:
        """Raise if a save has failed."""
        if isinstance(self._error, OSError):
            raise RunError(
                f"Saving {self._error.filename} failed: {self._error.strerror}. The checkpoints before it are intact. "
                "Make room or mend the disk, then go on with --resume auto."
            )
        if self._error:
            raise self._error

    def close(self) -> None:
        """Finish the commits that are waiting."""
        with self._changed:
            self._waiting.append(None)
            self._changed.notify_all()
        self._thread.join()

    def _work(self) -> None:
        while self._error is None:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                commit = self._waiting.popleft()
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
            del commit

    def _write_weights(self, member: str, files: WeightFiles) -> None:
        folder = self._folder.member(member)
        if files.revision != self._revisions.get(member, (0, 0)):  # untrained weights are not worth a last.ckpt
            save_weights(folder.last, files.averaged or files.raw, files.description)
            self._revisions[member] = files.revision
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
        for member, files in commit.files.items():
            self._write_weights(member, files)
        save_state(self._folder.states / state_name(commit.state.document["progress"]["step"]), commit.state)
        tidy(self._folder, commit.state.document)
