"""The training loop, for one member or several."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mindyolo.data.collate import Batch
from mindyolo.distributed.heartbeat import WAIT, Phase
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.checkpointer import Checkpointer, Scored
from mindyolo.engine.model_run import ModelRun
from mindyolo.engine.signals import StopSignals
from mindyolo.engine.throughput import ThroughputMonitor
from mindyolo.errors import InputError

logger = logging.getLogger(__name__)
Timing = dict[str, Any]


@dataclass
class Trainer:
    members: Sequence[ModelRun]
    sequential: bool
    """Each member has a whole epoch in turn, in place of each batch."""
    batch_at: Callable[[int], Sequence[Batch]]
    """The batch at a position of the run, with each member's targets."""
    checkpointer: Checkpointer
    group: HostGroup
    deadline: float | None
    """On `time.monotonic`'s clock."""
    pace: ThroughputMonitor
    interrupts: StopSignals

    signal: int = 0
    """The signal that stopped the run on any rank."""
    out_of_time: bool = False
    _redrawn: int = 0

    @property
    def done(self) -> bool:
        return all(member.finished and not member.progress.evaluation_due for member in self.members)

    def train(self) -> None:
        for member in self.members:
            member.hooks.call("on_train_start", member.run)
        if interrupted := [member for member in self.members if member.progress.evaluation_due]:
            self._follow_up(interrupted)
        else:
            self._agree()
            if not any(member.progress.step for member in self.members):
                self.checkpointer.save()  # from here on, a folder with weights always has a state too
        while not (self.done or self.signal or self.out_of_time):
            turn = [member for member in self.members if not member.finished]
            if self.sequential:
                turn = [min(turn, key=lambda member: member.position // member.schedule.batches)]
            for member in turn:
                member.enter_epoch()
            self._follow_up(*self._advance(turn))

    def _compile_seconds(self) -> float:
        return sum(graph.compile_seconds for member in self.members for graph in member.step.graphs)

    def _feed(self, turn: Sequence[ModelRun]) -> tuple[list[ModelRun], float]:
        """Hand out batches until an update is due. Returns whose, and the seconds spent waiting for data."""
        due = list[ModelRun]()
        waited = 0.0
        while not due:
            position = min(member.position for member in turn)
            asked = time.monotonic()
            self.group.heartbeat("waiting for data", phase=Phase.DATA)
            batches = dict(zip(self.members, self.batch_at(position), strict=True))
            waited += time.monotonic() - asked
            self._redrawn += batches[turn[0]].redrawn
            due = [member for member in turn if member.position == position and member.take(batches[member])]
        return due, waited

    def _advance(self, turn: Sequence[ModelRun]) -> tuple[list[ModelRun], Timing]:
        """Make the next updates, and only then call their hooks. Returns whose they were, and this rank's timings."""
        start = time.monotonic()
        compiled = self._compile_seconds()
        due, waited = self._feed(turn)
        syncs = any(member.syncs_next for member in due)
        if syncs and self.group.size > 1:
            due[-1].step.wait()
        own = time.monotonic() - start
        for member in due:
            member.update()
        compiled = self._compile_seconds() - compiled
        total = time.monotonic() - start - compiled
        if compiled:
            self.interrupts.install()
        for member in turn:
            member.means.add(waited, total - waited, updates=member in due)

        start = time.monotonic()
        for member in due:
            member.hooks.call("on_update", member.run)
        own += time.monotonic() - start
        for member in due:
            member.log()
        return due, {} if compiled else {"waited": waited, "total": total, "own": own if syncs else None}

    def _follow_up(self, updated: Sequence[ModelRun], timing: Timing | None = None) -> None:
        """Evaluate, end the epoch and save, as far as each is due."""
        to_score = [member for member in updated if member.progress.evaluation_due]
        scores = {}
        self._end_epoch([member for member in updated if member not in to_score])
        if to_score:
            self._agree(timing)
            # Saved first, so that neither a failure nor a deadline during a long evaluation costs the epoch.
            snapshots = self.checkpointer.save()
            timing = None
            if self.signal:
                return
            for member in to_score:
                records = member.evaluate(snapshots[member].weights_to_use(), member.eval_sets)
                scores[member] = Scored(records[0]["map"], snapshots[member])
                member.progress.evaluation_due = False
                self.interrupts.install()
            self._end_epoch(to_score)
        self._agree(timing)
        if scores or self.signal or self.out_of_time or any(member.wants_saving for member in updated):
            self.checkpointer.save(scores)

    def _end_epoch(self, members: Sequence[ModelRun]) -> None:
        for member in (member for member in members if member.epoch_ended):
            if redrawn := sum(self.group.gather(self._redrawn)):
                logger.info(
                    "%d samples had more boxes than data.max_boxes has room for, and were drawn again.", redrawn
                )
            self._redrawn = 0
            member.hooks.call("on_epoch_end", member.run)

    def _agree(self, timing: Timing | None = None) -> None:
        """Share what any one rank has seen, so that all stop at the same update."""
        self.checkpointer.check()
        late = self.deadline is not None and time.monotonic() > self.deadline
        self.group.heartbeat("waiting for the other ranks", WAIT, Phase.OTHER_RANKS)
        of_members = [(member.progress.stop_reason, member.edits) for member in self.members]
        own = (self.interrupts.received, late, of_members, timing)
        signals, lates, by_rank, timings = zip(*self.group.all_gather(own), strict=True)
        self.signal = max(signals)
        self.out_of_time = any(lates)
        for member, *told in zip(self.members, *by_rank, strict=True):
            reasons, edits = zip(*told, strict=True)
            member.progress.stop_reason = next(filter(None, reasons), "")
            if len(set(edits)) > 1:
                raise InputError("A hook did not set the same weights on every rank. Call set_weights on all, alike.")
        if all(timings) and self.group.is_leader:
            self.pace.watch_loader(*max((each["waited"], each["total"]) for each in timings))
            if timings[0]["own"] is not None:
                self.pace.watch_ranks([each["own"] for each in timings])
