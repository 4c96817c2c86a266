"""Sets a planned member up in its folder, and closes its account at the run's end."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.checkpoint.weights import load_weights
from mindyolo.config.load import plain_settings
from mindyolo.config.schema import Config
from mindyolo.config.values import count_of
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.checkpointer import CheckpointPolicy, share_tensors
from mindyolo.engine.evaluator import Evaluator
from mindyolo.engine.hook import Hook, Hooks, Progress, Run
from mindyolo.engine.model_run import Intervals, ModelRun
from mindyolo.engine.step import Tensors
from mindyolo.hooks.metrics_log import MetricsLog
from mindyolo.hooks.plots import Pictures
from mindyolo.hooks.timing import TimingLog
from mindyolo.jobs import build
from mindyolo.jobs.banner import weight_description
from mindyolo.jobs.results import TrainResult
from mindyolo.jobs.train_setup import MemberPlan, Plan
from mindyolo.metrics.table import headline, score_table
from mindyolo.visualize.plot_worker import PlotWorker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Surroundings:
    """What the members of a run share."""

    plan: Plan
    folder: RunFolder
    group: HostGroup
    plot_worker: PlotWorker
    started: float
    members: Mapping[str, ModelRun]
    """Filled as they are made."""


def _cadence(config: Config, batches: int) -> Intervals:
    interval = config.val_check_interval
    return Intervals(
        log_interval=config.log_interval,
        save_interval=config.save_interval,
        evaluates_epoch=lambda epoch: config.eval_plan.is_due(epoch, config.epochs),
        eval_batches=count_of(interval, batches) if interval else 0,
        max_skipped_updates=config.max_skipped_updates,
    )


class Seat:
    """A member with its files."""

    def __init__(self, name: str, users: Sequence[Hook], around: Surroundings, cleanup: contextlib.ExitStack) -> None:
        plan = around.plan
        group = around.group
        names = around.plan.dataset.names
        self._own: MemberPlan = plan.members[name]
        self._group = group
        self.folder = around.folder.member(name)
        own = self._own
        config = self._own.config
        folder = self.folder
        forward = build.create_forward(config, len(names), group.heartbeat)
        evaluator = Evaluator(forward, names, build.thresholds(config), group, around.folder.wait_lock)
        self._metrics = MetricsLog(folder.metrics, own.step.item_names, names)
        self._pictures = None
        ours = build.built_in_hooks(config, folder.path, own.validation, group.is_leader)
        if group.is_leader:
            ours += [self._metrics, TimingLog(folder.timing, group.spent, around.started)]
        if group.is_leader and config.plots:
            self._pictures = Pictures(
                around.plot_worker, folder, self._metrics, plan.maker, plan.order, evaluator, own.validation
            )
            ours.append(self._pictures)
        hooks = cleanup.enter_context(contextlib.closing(Hooks([*ours, *users], group.heartbeat)))
        progress = Progress()
        sizes = (group.rank, group.size, config.epochs, plan.order.batches)
        run = Run(folder.path, plain_settings(config), *sizes, name, tuple(plan.members), progress, around.members)
        intervals = _cadence(config, plan.order.batches)
        self.member = ModelRun(name, run, progress, own.step, own.schedule, evaluator, own.validation, hooks, intervals)
        description = weight_description(own.identity["settings"], plan.dataset.splits["train"])
        self.keeping = CheckpointPolicy(
            own.identity, description, config.keep_checkpoint_max, config.eval_plan.keep_checkpoint_max
        )

    def _from_file(self, path: Path) -> Tensors:
        tensors = load_weights(path).tensors if self._group.is_leader else {}
        own = self.member.step.network.named_parameters()
        return share_tensors({name: tensors[name] for name in own if name in tensors}, self._group)

    def finish(self, done: bool) -> TrainResult:
        """Once all is saved. `done` says that the whole run is."""
        member = self.member
        group = self._group
        folder = self.folder
        validation = self._own.validation
        member.closed = True
        label = f"{member.name}: " * bool(member.name)
        weights = folder.best if group.broadcast(folder.best.exists()) else folder.last
        scored = [each for each in self._metrics.evaluations() if validation and each["split"] == validation[0].name]
        best = group.broadcast(max(scored, key=lambda record: record["map"], default=None))
        if best and done:
            told = (label, best["split"], best["epoch"], headline(best), score_table(best))
            logger.info("%sBest on %s, in epoch %d: %s\n%s", *told)
            pictures = self._pictures
            if group.broadcast(bool(pictures and pictures.scored_step != best["step"])):  # a kill came before them
                member.evaluator.forward.load(self._from_file(weights))
                member.evaluator.detect(validation[0])
                if pictures:
                    pictures.draw_scores(best)
        if self._own.tests and done:
            for record in member.evaluate(self._from_file(weights), self._own.tests):
                logger.info("%s%s on %s:\n%s", label, weights.name, record["split"], score_table(record))
        return TrainResult(folder.path, weights, member.progress.step, best, member.progress.stop_reason)
