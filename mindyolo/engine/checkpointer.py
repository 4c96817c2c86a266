"""Collects a run's state from its ranks, hands it to the writer, and gives it back on resume."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mindyolo.checkpoint.retention import Retention
from mindyolo.checkpoint.state import State, joint_state, prefixed, section
from mindyolo.checkpoint.writer import CheckpointWriter, Commit, WeightFiles
from mindyolo.distributed.heartbeat import COLLECTIVE, SLOW, WARM_UP, Phase
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.hook import Hooks
from mindyolo.engine.model_run import ModelRun
from mindyolo.engine.step import Tensors, is_statistic
from mindyolo.errors import RunError
from mindyolo.runtime.collectives import from_leader


def _flat(tensors: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([values.reshape(-1) for values in tensors.values()], dtype=np.float32)


def _shaped(vectors: np.ndarray, shapes: Mapping[str, Sequence[int]]) -> Tensors:
    """Undo `_flat` along the last axis."""
    pieces = np.split(vectors, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1], axis=-1)
    return {name: piece.reshape(*vectors.shape[:-1], *shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}


def share_tensors(tensors: Tensors, group: HostGroup) -> Tensors:
    """Rank 0's float32 tensors on every rank, so that only rank 0 needs the files."""
    shapes = group.broadcast({name: values.shape for name, values in tensors.items()})
    group.heartbeat("receiving the weights", WARM_UP)  # also for one rank, whose device gets them next
    if group.size == 1:
        return tensors
    own = _flat(tensors) if group.is_leader else np.zeros(sum(map(math.prod, shapes.values())), np.float32)
    return _shaped(from_leader(own, group.rank), shapes)


def _with_all_ranks(tensors: Tensors, group: HostGroup) -> Tensors:
    """`tensors`, with each statistic as (ranks, channels)."""
    own = {name: values for name, values in tensors.items() if is_statistic(name)}
    return tensors | _shaped(np.stack(group.all_gather(_flat(own))), {name: v.shape for name, v in own.items()})


def _pooled(tensors: Mapping[str, np.ndarray]) -> Tensors:
    """One model from `_with_all_ranks`: the statistics are the ranks' mean."""
    return {
        name: values.mean(axis=0, dtype=np.float64).astype(np.float32) if is_statistic(name) else values
        for name, values in tensors.items()
    }


@dataclass(frozen=True)
class Snapshot:
    """The weights after one update, with every rank's statistics."""

    raw: Tensors
    averaged: Tensors | None
    revision: tuple[int, int]
    """Changes whenever they do."""

    def weights_to_use(self) -> Tensors:
        """What is both evaluated and saved as last.ckpt."""
        return _pooled(self.averaged or self.raw)


class Scored(NamedTuple):
    score: float
    snapshot: Snapshot


@dataclass
class CheckpointPolicy:
    """How one member is saved."""

    identity: Mapping[str, Any]
    """Goes into each state."""
    description: Mapping[str, Any]
    """Goes into each weight file."""
    latest: int
    best: int
    retention: Retention = field(default_factory=Retention)


def _hook_states(hooks: Hooks) -> dict[str, Any]:
    states = {}
    for name, state in hooks.state_dict().items():
        try:
            states[name] = json.loads(json.dumps(state))  # a copy, which the hook cannot change while it is written
        except (TypeError, ValueError) as error:
            hook = name.partition("#")[0]
            raise RunError(f"{hook}.state_dict() must return values that JSON can hold: {error}.") from None
    return states


class Checkpointer:
    """Saves all members in one state, so that they always go on from one moment.

    Every rank calls its methods together; only rank 0 has a writer.
    """

    def __init__(
        self, members: Mapping[ModelRun, CheckpointPolicy], mode: str, group: HostGroup, writer: CheckpointWriter | None
    ) -> None:
        self._members = members
        self._mode = mode
        self._group = group
        self._writer = writer

    def _snapshot(self, member: ModelRun, scored: Scored | None) -> Snapshot:
        revision = (member.progress.step, member.edits)
        if scored and scored.snapshot.revision == revision:
            return scored.snapshot
        self._group.heartbeat("saving the weights", COLLECTIVE, Phase.SAVING)
        raw = member.step.weights()
        averaged = member.step.averaged_weights()
        return Snapshot(
            _with_all_ranks(raw, self._group), averaged and _with_all_ranks(averaged, self._group), revision
        )

    def _part(
        self, member: ModelRun, snapshot: Snapshot, scored: Scored | None, hooks: list[Any]
    ) -> tuple[State, WeightFiles]:
        keeping = self._members[member]
        progress = member.progress
        step = member.step
        stem = f"{keeping.identity['settings']['recipe_name']}-{progress.epoch}_{progress.batch}"
        counters = step.counters()
        constants = step.network.constants()
        retention = keeping.retention
        position = {"epoch": progress.epoch, "step": progress.step, "ema_updates": counters.get("ema_updates")}
        pooled = _pooled(snapshot.raw) | constants, snapshot.averaged and _pooled(snapshot.averaged) | constants
        files = WeightFiles(*pooled, {**keeping.description, **position}, snapshot.revision)
        if member.epoch_ended and f"{stem}.ckpt" not in retention.latest:
            files.latest_name = f"{stem}.ckpt"
            retention.add_latest(files.latest_name, keeping.latest)
        if scored and retention.add_scored(
            name := f"best_{stem}_acc{scored.score:.3f}.ckpt", scored.score, keeping.best
        ):
            files.best_name = name
            files.scored = None if scored.snapshot is snapshot else scored.snapshot.weights_to_use() | constants
        document = {"progress": asdict(progress), "counters": counters, "retention": retention.state_dict()}
        tensors = prefixed("weights", snapshot.raw) | prefixed("ema", snapshot.averaged)
        tensors |= prefixed("momentum", step.optimizer.state_dict())
        return State({**keeping.identity, **document, "hooks": hooks}, tensors), files

    def save(self, scores: Mapping[ModelRun, Scored] | None = None) -> dict[ModelRun, Snapshot]:
        """`scores` has the members that were just evaluated."""
        snapshots = {}
        states = {}
        files = {}
        for member in self._members:
            scored = scores.get(member) if scores else None
            snapshots[member] = self._snapshot(member, scored)
            hooks = self._group.gather(_hook_states(member.hooks))
            if self._writer:
                states[member.name], files[member.name] = self._part(member, snapshots[member], scored, hooks)
        if self._writer:
            self._group.heartbeat("waiting for the disk", SLOW, Phase.SAVING)
            self._writer.submit(Commit(joint_state(states, self._mode), files))
        return snapshots

    def restore(self, member: ModelRun, state: State) -> None:
        """On another number of ranks, each starts from the mean of the old ranks' statistics."""
        document = state.document
        rank = self._group.rank
        step = member.step
        same_ranks = len(document["hooks"]) == self._group.size

        def own(tensors: Tensors) -> Tensors:
            return (
                {n: v[rank] if is_statistic(n) else v for n, v in tensors.items()} if same_ranks else _pooled(tensors)
            )

        step.load(own(section(state.tensors, "weights")), own(section(state.tensors, "ema")))
        step.optimizer.load_state_dict(section(state.tensors, "momentum"))
        step.load_counters(document["counters"])
        member.hooks.load_state_dict(document["hooks"][rank if rank < len(document["hooks"]) else 0])
        self._members[member].retention = Retention(**document["retention"])
        vars(member.progress).update(document["progress"])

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

        self._group.on_leader("saving", finish, lock_path, Phase.SAVING)
