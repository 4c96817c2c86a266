"""One model of a run: its updates, evaluations and hooks."""

import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mindyolo.data.collate import Batch
from mindyolo.engine.distillation import LiveTeacher
from mindyolo.engine.evaluator import EvalSet, Evaluator
from mindyolo.engine.hook import Hooks, Progress, Run
from mindyolo.engine.inference import NativeForward
from mindyolo.engine.step import Tensors, TrainStep, is_statistic
from mindyolo.engine.throughput import Means
from mindyolo.errors import InputError, RunError, suggest
from mindyolo.optim.schedule import Schedule
from mindyolo.runtime.device import has_float32_products

logger = logging.getLogger(__name__)
FAILED = "it failed, with non-finite updates"
_SYNC_EVERY = 5  # updates between waits for the device, to time the ranks and look for a streak of overflows


@dataclass(frozen=True)
class Intervals:
    """When to log, evaluate, save and give up."""

    log_interval: int
    save_interval: int
    evaluates_epoch: Callable[[int], bool]
    eval_batches: int
    """Evaluate each time this many more of an epoch's batches are done; 0 for never."""
    max_skipped_updates: int


@dataclass(eq=False)
class ModelRun:
    """`progress` stands at its last update. The batches taken since are not saved, so a resume takes them again."""

    name: str
    """Empty for a run's only model."""
    run: Run
    progress: Progress
    step: TrainStep
    schedule: Schedule
    evaluator: Evaluator[NativeForward]
    eval_sets: Sequence[EvalSet]
    hooks: Hooks
    intervals: Intervals
    teacher: LiveTeacher | None = None

    edits: int = 0
    """A checksum of all that hooks have set, by which the ranks see that they did the same."""
    closed: bool = False
    means: Means = field(default_factory=Means)
    _taken: int = 0
    _record: dict[str, Any] = field(default_factory=dict)

    @property
    def _updated_at(self) -> int:
        return (self.progress.epoch - 1) * self.schedule.batches + self.progress.batch

    @property
    def position(self) -> int:
        """The next batch that it needs, counted over the whole run."""
        return self._updated_at + self._taken

    @property
    def epoch_ended(self) -> bool:
        return self.progress.batch == self.schedule.batches

    @property
    def finished(self) -> bool:
        stopped = bool(self.progress.stop_reason) and not self._taken
        return stopped or (self.progress.epoch == self.schedule.epochs and self.epoch_ended)

    @property
    def syncs_next(self) -> bool:
        return (self.progress.step + 1) % _SYNC_EVERY == 0

    @property
    def wants_saving(self) -> bool:
        interval = self.intervals.save_interval
        return self.epoch_ended or self.finished or bool(interval and self.progress.step % interval == 0)

    def enter_epoch(self) -> None:
        progress = self.progress
        if self.epoch_ended:
            progress.epoch = progress.epoch + 1
            progress.batch = 0
        if progress.batch == 0 and progress.epochs_begun < progress.epoch:
            progress.epochs_begun = progress.epoch
            self.hooks.call("on_epoch_start", self.run)

    def take(self, batch: Batch) -> bool:
        """Add a batch's gradient, and return whether an update is now due."""
        if self._taken == 0:
            self.step.loss.begin_epoch(self.progress.epoch)
            if self.teacher:
                self.teacher.refresh()
        self.step.accumulate(batch)
        self._taken += 1
        return self._taken == self.schedule.batches_in_update(self._updated_at)

    def update(self) -> None:
        progress = self.progress
        intervals = self.intervals
        first_batch = self.progress.batch
        syncs = self.syncs_next
        rates = self.schedule.rates(self._updated_at)
        self.step.update(rates)
        progress.batch = first_batch + self._taken
        progress.step = progress.step + 1
        self._taken = 0
        logs = self.epoch_ended or progress.step % intervals.log_interval == 0
        if logs or syncs:
            self._check_streak(counters := self.step.counters())
        if logs:
            skipped = 0 if self.step.rule.apply_overflow else counters["overflows"]
            self._record = {"lr": rates.rate, "loss_scale": counters["loss_scale"], "skipped": skipped}
        every = intervals.eval_batches
        progress.evaluation_due = bool(self.eval_sets) and (
            (self.epoch_ended and intervals.evaluates_epoch(progress.epoch))
            or (every > 0 and progress.batch // every > first_batch // every)
        )

    def log(self) -> None:
        """After an update and its hooks."""
        if self._record:
            place = {"kind": "train", "epoch": self.progress.epoch, "step": self.progress.step}
            record = place | self.step.losses(reset=True) | self._record | self.means.take()
            self._record = {}
            self.hooks.call("on_log", self.run, record)

    def _check_streak(self, counters: dict[str, Any]) -> None:
        """Among several members, the one that fails is stopped, and the others go on."""
        if counters["overflow_streak"] < self.intervals.max_skipped_updates:
            return
        float32 = " or --ms_amp_level O0" if has_float32_products(self.step.rule.target) else ""
        text = (
            f"The last {counters['overflow_streak']} updates, up to step {self.progress.step}, had a non-finite "
            f"loss or gradient (loss scale {counters['loss_scale']:g}). Start again from the saved weights with a "
            f"lower --optimizer.lr_init or --clip_grad True; in float16, try --ms_loss_scaler dynamic{float32}."
        )
        if len(self.run.members) == 1:
            raise RunError(text)
        logger.warning("%s has failed, and the others go on. %s", self.name, text)
        self.run.stop(FAILED)

    def evaluate(self, weights: Tensors, eval_sets: Sequence[EvalSet]) -> list[dict[str, Any]]:
        records = []
        self.evaluator.forward.load(weights)
        for eval_set in eval_sets:
            scores = self.evaluator.evaluate(eval_set)
            records.append({"kind": "eval", "epoch": self.progress.epoch, "step": self.progress.step, **scores})
            self.hooks.call("on_eval", self.run, records[-1])
        self.step.forget_overflow()
        return records

    def weights(self, averaged: bool) -> Tensors:
        if averaged and not self.step.ema:
            raise InputError(
                f"A hook asked for the averaged weights of {self.name or 'the model'}, which has ema False."
            )
        tensors = (averaged and self.step.averaged_weights()) or self.step.weights()
        return {name: values.copy() for name, values in tensors.items()}

    def set_weights(self, tensors: Mapping[str, np.ndarray], averaged: bool) -> None:
        who = f"A hook set the weights of {self.name or 'the model'}"
        changed = self.weights(averaged)
        if self._taken or self.closed:
            cause = "after their last save" if self.closed else "within its update. Give the members one accumulate"
            raise InputError(f"{who} {cause}.")
        for name, values in sorted(tensors.items()):
            if name not in changed:
                raise InputError(f"{who}, which has no tensor {name}.{suggest(name, changed)}")
            if np.shape(values) != changed[name].shape or not np.isfinite(values).all():
                raise InputError(f"{who}, but {name} must be finite and of shape {changed[name].shape}.")
            changed[name] = np.array(values, np.float32)
            self.edits = zlib.crc32(name.encode() + changed[name].tobytes() * (not is_statistic(name)), self.edits)
        self.step.load(*((self.step.weights(), changed) if averaged else (changed, self.step.averaged_weights())))
