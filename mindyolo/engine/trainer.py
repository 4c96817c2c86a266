"""The training loop."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mindyolo.data.batches import Batch
from mindyolo.engine.evaluator import EvalSet, Evaluator
from mindyolo.engine.forward import NativeForward
from mindyolo.engine.hook import Hooks, Progress, Run
from mindyolo.engine.interrupts import Interrupts
from mindyolo.engine.pace import Pace
from mindyolo.engine.snapshot import Checkpointer
from mindyolo.engine.step import TrainStep
from mindyolo.errors import RunError
from mindyolo.optim.schedule import Schedule
from mindyolo.runtime import watchdog
from mindyolo.runtime.group import Group

logger = logging.getLogger(__name__)
_SYNC_EVERY = 5  # updates between waits for the device, to time the ranks and look for a streak of overflows


@dataclass(frozen=True)
class Cadence:
    """When to log, evaluate, save and give up."""

    log_interval: int
    save_interval: int
    evaluates_epoch: Callable[[int], bool]
    eval_batches: int
    """Evaluate each time this many more of an epoch's batches are done; 0 for never."""
    max_skipped_updates: int
    deadline: float | None
    """On `time.monotonic`'s clock."""


@dataclass
class Trainer:
    run: Run
    progress: Progress
    step: TrainStep
    schedule: Schedule
    batches: Iterator[Batch]
    evaluator: Evaluator[NativeForward]
    eval_sets: Sequence[EvalSet]
    checkpointer: Checkpointer
    hooks: Hooks
    group: Group
    cadence: Cadence
    pace: Pace
    interrupts: Interrupts

    signal: int = 0
    """The signal that stopped the run on any rank."""
    out_of_time: bool = False
    _redrawn: int = 0

    @property
    def _epoch_ended(self) -> bool:
        return self.progress.batch == self.schedule.batches

    @property
    def finished(self) -> bool:
        return bool(self.progress.stop_reason) or (self.progress.epoch == self.schedule.epochs and self._epoch_ended)

    def train(self) -> None:
        progress = self.progress
        self.hooks.call("on_train_start", self.run)
        if progress.evaluation_due:
            self._follow_up()
        else:
            self._agree()
            if progress.step == 0:  # from here on, a folder with weights always has a state too
                self.checkpointer.save(self.checkpointer.snapshot(), progress, epoch_ended=False)
        while not (self.finished or self.signal or self.out_of_time):
            if self._epoch_ended:
                progress.epoch, progress.batch = progress.epoch + 1, 0
            if progress.batch == 0:
                self.hooks.call("on_epoch_start", self.run)
            timing = self._update()
            self._follow_up(timing)

    def _compile_seconds(self) -> float:
        return sum(graph.compile_seconds for graph in self.step.graphs)

    def _update(self) -> dict[str, Any]:
        """Make one update and log it. Returns this rank's timings."""
        progress, cadence, first_batch = self.progress, self.cadence, self.progress.batch
        position = (progress.epoch - 1) * self.schedule.batches + first_batch
        start, waited, compiled = time.monotonic(), 0.0, self._compile_seconds()
        self.step.loss.begin_epoch(progress.epoch)
        for _ in range(self.schedule.batches_in_update(position)):
            self.group.doing("waiting for data")
            asked = time.monotonic()
            batch = next(self.batches)
            waited += time.monotonic() - asked
            self._redrawn += batch.redrawn
            self.step.accumulate(batch)
            progress.batch += 1
        progress.step += 1
        syncs = progress.step % _SYNC_EVERY == 0
        if syncs and self.group.size > 1:
            self.step.wait()
        own = time.monotonic() - start
        rates = self.schedule.rates(position)
        self.step.update(rates)
        logs = self._epoch_ended or progress.step % cadence.log_interval == 0
        counters = self.step.counters() if logs or syncs else {}
        compiled = self._compile_seconds() - compiled
        total = time.monotonic() - start - compiled
        self.pace.add(waited, total - waited)
        if compiled:
            self.interrupts.install()
        if counters:
            self._check_streak(counters)

        start = time.monotonic()
        self.hooks.call("on_update", self.run)
        own += time.monotonic() - start
        if logs:
            skipped = 0 if self.step.rule.apply_overflow else counters["overflows"]
            record = {"kind": "train", "epoch": progress.epoch, "step": progress.step, **self.step.losses(reset=True)}
            record |= {"lr": rates.rate, "loss_scale": counters["loss_scale"], "skipped": skipped}
            self.hooks.call("on_log", self.run, record | self.pace.take_means())
        every = cadence.eval_batches
        progress.evaluation_due = bool(self.eval_sets) and (
            (self._epoch_ended and cadence.evaluates_epoch(progress.epoch))
            or (every > 0 and progress.batch // every > first_batch // every)
        )
        return {} if compiled else {"waited": waited, "total": total, "own": own if syncs else None}

    def _check_streak(self, counters: dict[str, Any]) -> None:
        if counters["overflow_streak"] >= self.cadence.max_skipped_updates:
            raise RunError(
                f"The last {counters['overflow_streak']} updates, up to step {self.progress.step}, had a non-finite "
                f"loss or gradient (loss scale {counters['loss_scale']:g}). Start again from the saved weights with a "
                "lower --optimizer.lr_init or --clip_grad True; in float16, try --ms_loss_scaler dynamic or "
                "--ms_amp_level O0."
            )

    def _follow_up(self, timing: dict[str, Any] | None = None) -> None:
        """Evaluate, end the epoch and save, as far as each is due."""
        progress, snapshot, score = self.progress, None, None
        if progress.evaluation_due:
            self._agree(timing)
            snapshot, timing = self.checkpointer.snapshot(), None
            # Saved first, so that neither a failure nor a deadline during a long evaluation costs the epoch.
            self.checkpointer.save(snapshot, progress, self._epoch_ended)
            if self.signal:
                return
            score = self.evaluate(snapshot.weights_to_use(), self.eval_sets)[0]["map"]
            progress.evaluation_due = False
        if self._epoch_ended:
            self._report_redraws()
            self.hooks.call("on_epoch_end", self.run)
        self._agree(timing)
        interval = self.cadence.save_interval
        stops = self.finished or self.signal or self.out_of_time
        if snapshot or self._epoch_ended or stops or (interval and progress.step % interval == 0):
            self.checkpointer.save(snapshot or self.checkpointer.snapshot(), progress, self._epoch_ended, score)

    def evaluate(self, weights: dict[str, Any], eval_sets: Sequence[EvalSet]) -> list[dict[str, Any]]:
        records = []
        self.evaluator.forward.load(weights)
        for eval_set in eval_sets:
            scores = self.evaluator.evaluate(eval_set)
            records.append({"kind": "eval", "epoch": self.progress.epoch, "step": self.progress.step, **scores})
            self.hooks.call("on_eval", self.run, records[-1])
        self.step.forget_overflow()
        self.interrupts.install()
        return records

    def _report_redraws(self) -> None:
        if redrawn := sum(self.group.gather(self._redrawn)):
            logger.info("%d samples had more boxes than data.max_boxes has room for, and were drawn again.", redrawn)
        self._redrawn = 0

    def _agree(self, timing: dict[str, Any] | None = None) -> None:
        """Share what any one rank has seen, so that all stop at the same update."""
        self.checkpointer.check()
        late = self.cadence.deadline is not None and time.monotonic() > self.cadence.deadline
        self.group.doing("waiting for the other ranks", watchdog.WAIT)
        own = (self.interrupts.received, late, self.progress.stop_reason, timing)
        signals, lates, reasons, timings = zip(*self.group.all_gather(own), strict=True)
        self.signal, self.out_of_time = max(signals), any(lates)
        self.progress.stop_reason = next(filter(None, reasons), "")
        if all(timings) and self.group.is_leader:
            self.pace.watch_loader(*max((each["waited"], each["total"]) for each in timings))
            if timings[0]["own"] is not None:
                self.pace.watch_ranks([each["own"] for each in timings])
