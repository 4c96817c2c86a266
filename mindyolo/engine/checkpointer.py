"""Saves and restores checkpoints: it collects a run's state from its ranks, and hands it to the writer."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mindyolo.checkpoint.retention import Retention, weights_stem
from mindyolo.checkpoint.state import State, joint_state, prefixed, section
from mindyolo.checkpoint.writer import CheckpointWriter, Commit, WeightFiles
from mindyolo.distributed.heartbeat import COLLECTIVE, SLOW, WARM_UP, Phase
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.hook import Hooks, Progress
from mindyolo.engine.model_run import ModelRun
from mindyolo.engine.step import Tensors, is_statistic
from mindyolo.errors import RunError
from mindyolo.runtime.collectives import from_leader
from mindyolo.structures.flat import flatten, unflatten


def share_tensors(tensors: Tensors, group: HostGroup) -> Tensors:
    """Rank 0's float32 tensors on every rank, so that only rank 0 needs the files."""
    shapes = group.broadcast({name: values.shape for name, values in tensors.items()})
    group.heartbeat("receiving the weights", WARM_UP)  # also for one rank, whose device gets them next
    if group.size == 1:
        return tensors
    own = flatten(tensors.values()) if group.is_leader else np.zeros(sum(map(math.prod, shapes.values())), np.float32)
    return unflatten(from_leader(own, group.rank), shapes)


def _with_all_ranks(tensors: Tensors, group: HostGroup) -> Tensors:
    """`tensors`, with each statistic as (ranks, channels)."""
    own = {name: values for name, values in tensors.items() if is_statistic(name)}
    by_rank = np.stack(group.all_gather(flatten(own.values())))
    return tensors | unflatten(by_rank, {name: values.shape for name, values in own.items()})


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


def _hook_states(hooks: Hooks) -> dict[str, Any]:
    states = {}
    for name, state in hooks.state_dict().items():
        try:
            states[name] = json.loads(json.dumps(state))  # a copy, which the hook cannot change while it is written
        except (TypeError, ValueError) as error:
            hook = name.partition("#")[0]
            raise RunError(f"{hook}.state_dict() must return values that JSON can hold: {error}.") from None
    return states


def _weight_files(
    model: ModelRun, snapshot: Snapshot, counters: Mapping[str, Any], scored: Scored | None
) -> WeightFiles:
    """It also enters the new files in the model's retention."""
    policy = model.policy
    progress = model.progress
    constants = model.step.network.constants()
    position = {"epoch": progress.epoch, "step": progress.step, "ema_updates": counters.get("ema_updates")}
    files = WeightFiles(
        raw=_pooled(snapshot.raw) | constants,
        averaged=_pooled(snapshot.averaged) | constants if snapshot.averaged else None,
        description={**policy.description, **position},
        revision=snapshot.revision,
    )
    stem = weights_stem(policy.identity["settings"]["recipe_name"], progress.epoch, progress.batch)
    if model.epoch_ended and f"{stem}.ckpt" not in policy.retention.latest:
        files.latest_name = f"{stem}.ckpt"
        policy.retention.add_latest(files.latest_name, policy.keep_latest)
    if scored:
        name = f"best_{stem}_acc{scored.score:.3f}.ckpt"
        if policy.retention.add_scored(name, scored.score, policy.keep_best, model.val_sets[0].version):
            files.best_name = name
            files.scored = None if scored.snapshot is snapshot else scored.snapshot.weights_to_use() | constants
    return files


def _state(model: ModelRun, snapshot: Snapshot, counters: Mapping[str, Any], hook_states: list[Any]) -> State:
    document = {
        **model.policy.identity,
        "progress": asdict(model.progress),
        "counters": counters,
        "retention": model.policy.retention.state_dict(),
        "hooks": hook_states,
    }
    tensors = prefixed("weights", snapshot.raw) | prefixed("ema", snapshot.averaged)
    return State(document, tensors | prefixed("momentum", model.step.optimizer.state_dict()))


class Checkpointer:
    """Saves all models in one state, so that they always resume from one moment.

    Every rank calls its methods together; only rank 0 has a writer.
    """

    def __init__(
        self, models: Sequence[ModelRun], mode: str, group: HostGroup, writer: CheckpointWriter | None
    ) -> None:
        self._models = models
        self._mode = mode
        self._group = group
        self._writer = writer

    def _snapshot(self, model: ModelRun, scored: Scored | None) -> Snapshot:
        revision = (model.progress.step, model.edits)
        if scored and scored.snapshot.revision == revision:
            return scored.snapshot
        self._group.heartbeat("saving the weights", COLLECTIVE, Phase.SAVING)
        raw = model.step.weights()
        averaged = model.step.averaged_weights()
        return Snapshot(
            raw=_with_all_ranks(raw, self._group),
            averaged=_with_all_ranks(averaged, self._group) if averaged else None,
            revision=revision,
        )

    def save(self, scores: Mapping[ModelRun, Scored] | None = None) -> dict[ModelRun, Snapshot]:
        """`scores` has the models that were just evaluated."""
        snapshots = {}
        states = {}
        files = {}
        for model in self._models:
            scored = scores.get(model) if scores else None
            snapshots[model] = self._snapshot(model, scored)
            hook_states = self._group.gather(_hook_states(model.hooks))
            if self._writer:
                counters = model.step.counters()
                # The files first, since the state lists those that are kept.
                files[model.name] = _weight_files(model, snapshots[model], counters, scored)
                states[model.name] = _state(model, snapshots[model], counters, hook_states)
        if self._writer:
            self._group.heartbeat("waiting for the disk", SLOW, Phase.SAVING)
            self._writer.submit(Commit(joint_state(states, self._mode), files))
        return snapshots

    def restore(self, model: ModelRun, state: State) -> None:
        """On another number of ranks, each starts from the mean of the old ranks' BatchNorm statistics."""
        document = state.document
        rank = self._group.rank
        saved_ranks = len(document["hooks"])

        def own(kind: str) -> Tensors:
            tensors = section(state.tensors, kind)
            if saved_ranks != self._group.size:
                return _pooled(tensors)
            return {name: values[rank] if is_statistic(name) else values for name, values in tensors.items()}

        model.step.load(own("weights"), own("ema"))
        model.step.optimizer.load_state_dict(section(state.tensors, "momentum"))
        model.step.load_counters(document["counters"])
        model.hooks.load_state_dict(document["hooks"][rank if rank < saved_ranks else 0])
        model.policy.retention = Retention(**document["retention"])
        vars(model.progress).update(vars(Progress.from_stored(document["progress"])))  # in place: `Run` holds it too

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
