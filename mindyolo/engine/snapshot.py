"""Collects a run's state from its ranks, hands it to the writer, and gives it back on resume."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mindyolo.checkpoint.state import State
from mindyolo.checkpoint.writer import CheckpointWriter, Commit, Retention
from mindyolo.engine.hook import Hooks, Progress
from mindyolo.engine.step import Tensors, TrainStep, is_statistic
from mindyolo.errors import RunError
from mindyolo.runtime import watchdog
from mindyolo.runtime.collectives import from_leader
from mindyolo.runtime.group import Group


def _flat(tensors: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([values.reshape(-1) for values in tensors.values()], dtype=np.float32)


def _shaped(vectors: np.ndarray, shapes: Mapping[str, Sequence[int]]) -> Tensors:
    """Undo `_flat` along the last axis."""
    pieces = np.split(vectors, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1], axis=-1)
    return {name: piece.reshape(*vectors.shape[:-1], *shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}


def share_tensors(tensors: Tensors, group: Group) -> Tensors:
    """Rank 0's float32 tensors on every rank, so that only rank 0 needs the files."""
    shapes = group.broadcast({name: values.shape for name, values in tensors.items()})
    if group.size == 1:
        return tensors
    group.doing("receiving the weights", watchdog.COLLECTIVE)
    own = _flat(tensors) if group.is_leader else np.zeros(sum(map(math.prod, shapes.values())), np.float32)
    return _shaped(from_leader(own, group.rank), shapes)


def _with_all_ranks(tensors: Tensors, group: Group) -> Tensors:
    """`tensors`, with each statistic as (ranks, channels)."""
    own = {name: values for name, values in tensors.items() if is_statistic(name)}
    return tensors | _shaped(np.stack(group.all_gather(_flat(own))), {name: v.shape for name, v in own.items()})


def _pooled(tensors: Mapping[str, np.ndarray]) -> Tensors:
    """One model from `_with_all_ranks`: the statistics are the ranks' mean."""
    return {
        name: values.mean(axis=0, dtype=np.float64).astype(np.float32) if is_statistic(name) else values
        for name, values in tensors.items()
    }


def section(tensors: Mapping[str, np.ndarray], kind: str) -> Tensors:
    return {name.partition("/")[2]: values for name, values in tensors.items() if name.startswith(f"{kind}/")}


def prefixed(kind: str, tensors: Mapping[str, np.ndarray] | None) -> Tensors:
    return {f"{kind}/{name}": values for name, values in (tensors or {}).items()}


@dataclass(frozen=True)
class Snapshot:
    """The weights after one update, with every rank's statistics."""

    raw: Tensors
    averaged: Tensors | None

    def weights_to_use(self) -> Tensors:
        """What is both evaluated and saved as last.ckpt."""
        return _pooled(self.averaged or self.raw)


class Checkpointer:
    """Every rank calls its methods together; only rank 0 has a writer."""

    def __init__(
        self,
        step: TrainStep,
        hooks: Hooks,
        group: Group,
        writer: CheckpointWriter | None,
        identity: Mapping[str, Any],
        description: Mapping[str, Any],
        keep: tuple[int, int],
    ) -> None:
        """`identity` goes into each state and `description` into each weight file. `keep` is (latest, best)."""
        self._step, self._hooks, self._group, self._writer = step, hooks, group, writer
        self._identity, self._description, self._keep = identity, description, keep
        self.retention = Retention()

    def snapshot(self) -> Snapshot:
        self._group.doing("saving the weights", watchdog.COLLECTIVE)
        raw, averaged = self._step.weights(), self._step.averaged_weights()
        return Snapshot(_with_all_ranks(raw, self._group), averaged and _with_all_ranks(averaged, self._group))

    def save(self, snapshot: Snapshot, progress: Progress, epoch_ended: bool, score: float | None = None) -> None:
        stem = f"{self._identity['settings']['recipe_name']}-{progress.epoch}_{progress.batch}"
        latest_name = best_name = ""
        if epoch_ended and f"{stem}.ckpt" not in self.retention.latest:
            latest_name = f"{stem}.ckpt"
            self.retention.add_latest(latest_name, self._keep[0])
        if score is not None and self.retention.add_scored(f"best_{stem}_acc{score:.3f}.ckpt", score, self._keep[1]):
            best_name = f"best_{stem}_acc{score:.3f}.ckpt"
        hook_states = self._group.gather(self._hook_states())
        if self._writer is None:
            return
        counters, constants = self._step.counters(), self._step.network.constants()
        document = {"progress": asdict(progress), "counters": counters, "retention": self.retention.state_dict()}
        tensors = prefixed("weights", snapshot.raw) | prefixed("ema", snapshot.averaged)
        tensors |= prefixed("momentum", self._step.optimizer.state_dict())
        position = {"epoch": progress.epoch, "step": progress.step, "ema_updates": counters.get("ema_updates")}
        self._group.doing("waiting for the disk", watchdog.SLOW)
        self._writer.submit(
            Commit(
                State({**self._identity, **document, "hooks": hook_states}, tensors),
                _pooled(snapshot.raw) | constants,
                snapshot.averaged and _pooled(snapshot.averaged) | constants,
                {**self._description, **position},
                latest_name,
                best_name,
            )
        )

    def _hook_states(self) -> dict[str, Any]:
        states = {}
        for name, state in self._hooks.state_dict().items():
            try:
                states[name] = json.loads(json.dumps(state))  # a copy, which the hook cannot change while it is written
            except (TypeError, ValueError) as error:
                hook = name.partition("#")[0]
                raise RunError(f"{hook}.state_dict() must return values that JSON can hold: {error}.") from None
        return states

    def restore(self, state: State) -> Progress:
        """Load `state`. On another number of ranks, each starts from the mean of the old ranks' statistics."""
        document, rank = state.document, self._group.rank
        same_ranks = len(document["hooks"]) == self._group.size

        def own(tensors: Tensors) -> Tensors:
            return (
                {n: v[rank] if is_statistic(n) else v for n, v in tensors.items()} if same_ranks else _pooled(tensors)
            )

        self._step.load(own(section(state.tensors, "weights")), own(section(state.tensors, "ema")))
        self._step.optimizer.load_state_dict(section(state.tensors, "momentum"))
        self._step.load_counters(document["counters"])
        self._hooks.load_state_dict(document["hooks"][rank if rank < len(document["hooks"]) else 0])
        self.retention = Retention(**document["retention"])
        return Progress(**document["progress"])

    def check(self) -> None:
        """Raise if a background save has failed."""
        if self._writer:
            self._writer.check()

    def flush(self, lock_path: Path) -> None:
        """Return once everything that was submitted is on the disk. No save may follow."""

        def finish() -> None:
            if self._writer:
                self._writer.close()
                self._writer.check()

        self._group.on_leader("saving", finish, lock_path)
