"""The training loop, for one model or several."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mindyolo.data.loader import DataLoader
from mindyolo.distributed.heartbeat import COLLECTIVE, Phase
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.checkpointer import Checkpointer, Scored, Snapshot
from mindyolo.engine.hook import Hook
from mindyolo.engine.model_run import ModelRun
from mindyolo.engine.stop_flags import StopFlags
from mindyolo.engine.throughput import ThroughputMonitor
from mindyolo.metrics.records import main_score

logger = logging.getLogger(__name__)


@dataclass
class Trainer:
    models: Sequence[ModelRun]
    sequential: bool
    """The models take turns by epoch, in place of by batch."""
    loader: DataLoader
    checkpointer: Checkpointer
    stop: StopFlags
    throughput: ThroughputMonitor
    group: HostGroup
    _redrawn: int = 0

    def train(self, has_state: bool) -> None:
        """`has_state` is whether the run's own folder holds a state already."""
        self._start(has_state)
        while not (self.done or self.stop.raised):
            models = self._models_in_turn()
            for model in models:
                model.begin_epoch_if_due()
            with self.throughput.measure(models):
                updated = self._accumulate_gradients(models)
                for model in updated:
                    model.update()
                for model in updated:  # after all updates, since a hook may read or set another model's weights
                    model.hooks.call(Hook.on_update, model.run)
            for model in updated:
                if model.log_is_due:
                    model.log(self.throughput.take_means(model))
            self._evaluate_and_save(updated)

    @property
    def done(self) -> bool:
        return all(model.finished and not model.progress.evaluation_due for model in self.models)

    def _start(self, has_state: bool) -> None:
        for model in self.models:
            model.hooks.call(Hook.on_train_start, model.run)
        not_yet_scored = [model for model in self.models if model.progress.evaluation_due]
        if not_yet_scored:
            self._evaluate_and_save(not_yet_scored)
            return
        self._sync_stop_flags()
        if not has_state:
            self.checkpointer.save()  # from here on, a folder with weights always has a state too

    def _models_in_turn(self) -> list[ModelRun]:
        unfinished = [model for model in self.models if not model.finished]
        if self.sequential:
            return [min(unfinished, key=lambda model: model.position // model.schedule.batches)]
        return unfinished

    def _accumulate_gradients(self, models: Sequence[ModelRun]) -> list[ModelRun]:
        """Hand out batches until an update is due, and return the models for which it is."""
        due: list[ModelRun] = []
        while not due:
            position = min(model.position for model in models)
            self.group.heartbeat("waiting for data", phase=Phase.DATA)
            batch = self.loader.batch_at(position)
            self._redrawn += batch.redrawn
            for model in models:
                if model.position == position and model.accumulate(batch):
                    due.append(model)
        return due

    def _evaluate_and_save(self, updated: Sequence[ModelRun]) -> None:
        """Evaluate, end the epoch and save, as far as each is due."""
        to_score = [model for model in updated if model.progress.evaluation_due]
        self._end_epoch_if_due([model for model in updated if model not in to_score])
        scores = {}
        if to_score:
            self._sync_stop_flags()
            # Saved first, so that neither a failure nor a deadline during a long evaluation costs the epoch.
            snapshots = self._save()
            if self.stop.signal:
                return
            for model in to_score:
                records = model.evaluate(snapshots[model].weights_to_use(), model.val_sets)
                scores[model] = Scored(main_score(records[0]), snapshots[model])
                model.progress.evaluation_due = False
            self._end_epoch_if_due(to_score)
        self._sync_stop_flags()
        if scores or self.stop.raised or any(model.save_is_due for model in updated):
            self._save(scores)

    def _save(self, scores: Mapping[ModelRun, Scored] | None = None) -> dict[ModelRun, Snapshot]:
        self.group.heartbeat("checking the weights", COLLECTIVE, Phase.SAVING)
        for model in self.models:
            model.check_divergence()
        return self.checkpointer.save(scores)

    def _end_epoch_if_due(self, models: Sequence[ModelRun]) -> None:
        for model in models:
            if not model.epoch_ended:
                continue
            if redrawn := sum(self.group.gather(self._redrawn)):
                logger.info("%d samples had more boxes than data.max_boxes, and were augmented again.", redrawn)
            self._redrawn = 0
            model.hooks.call(Hook.on_epoch_end, model.run)

    def _sync_stop_flags(self) -> None:
        self.checkpointer.check()
        self.stop.sync(self.models, self.throughput)
