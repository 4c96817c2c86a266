"""Writes checkpoints in the background: weights, then the state, and only then deletes what has been outlived."""

import posixpath
import re
import threading
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from mindyolo.checkpoint.folder import RunFolder
from mindyolo.checkpoint.state import State, member_documents, save_state, state_name, state_step
from mindyolo.checkpoint.weights import save_weights
from mindyolo.errors import RunError
from mindyolo.files import PARTIAL_SUFFIX, Lock, link_atomic

STATES_KEPT = 2
_MOST_WAITING = 3  # each waiting commit holds a copy of the weights in memory
_POSITION = re.compile(r"-(\d+)_(\d+)(_acc[\d.]+)?\.ckpt$")


@dataclass
class Retention:
    """The weight files that a run keeps. It is part of the state, so a resumed run keeps the same ones."""

    latest: list[str] = field(default_factory=list)
    """Names of the epochs' raw weight files, oldest first."""
    best: list[tuple[float, str]] = field(default_factory=list)
    """mAP and file name, best first; the earlier of two equals leads."""

    def add_latest(self, name: str, keep: int) -> None:
        self.latest = [*self.latest, name][-keep:]

    def add_scored(self, name: str, score: float, keep: int) -> bool:
        """Return whether the file is among the best."""
        self.best = sorted([*self.best, (score, name)], key=lambda entry: -entry[0])[:keep]
        return (score, name) in self.best

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)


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


def _outlived_weights(names: Collection[str], member: str, document: Mapping[str, Any]) -> Iterator[str]:
    retention, progress = Retention(**document["retention"]), document["progress"]
    kept = {*retention.latest, *(f"EMA_{name}" for name in retention.latest), *(name for _, name in retention.best)}
    recipe, home = document["settings"]["recipe_name"], posixpath.join(member, "weights")
    for path in names:
        folder, _, name = path.rpartition("/")
        if folder in (home, f"{home}/best") and name not in kept and (place := _POSITION.search(name)):
            ours = name[: place.start()] in (recipe, f"EMA_{recipe}", f"best_{recipe}")
            if ours and (int(place[1]), int(place[2])) <= (progress["epoch"], progress["batch"]):
                yield path


def outlived(names: Collection[str], document: Mapping[str, Any]) -> set[str]:
    """Which of a run's files, by their paths in its folder, a state no longer keeps. Later ones are left alone."""
    states = {
        step: path for path in names if (step := state_step(path)) is not None and posixpath.dirname(path) == "state"
    }
    earlier = sorted(step for step in states if step <= document["progress"]["step"])
    old = {path for member, own in member_documents(document).items() for path in _outlived_weights(names, member, own)}
    return old | {states[step] for step in earlier[:-STATES_KEPT]}


def tidy(folder: RunFolder, document: Mapping[str, Any]) -> None:
    """Bring the files into line with a state that is on the disk."""
    paths = list(folder.states.glob("*"))
    for name, own in member_documents(document).items():
        member, best = folder.member(name), own["retention"]["best"]
        if best and (path := member.best_weights / best[0][1]).exists():
            link_atomic(path, member.best)
        paths += [*member.weights.glob("*"), *member.best_weights.glob("*")]
    for name in sorted(outlived([str(path.relative_to(folder.path)) for path in paths], document)):
        (folder.path / name).unlink()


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
