"""The end of a training run: the best scores, the test sets, the report, and the result."""

import logging
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

from mindyolo.checkpoint.weights import load_weights
from mindyolo.cloud.uploads import Uploads
from mindyolo.distributed.heartbeat import SLOW, Phase
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.checkpointer import share_tensors
from mindyolo.engine.hook import Hook
from mindyolo.engine.model_run import ModelRun
from mindyolo.engine.step import Tensors
from mindyolo.engine.trainer import Trainer
from mindyolo.errors import RunError
from mindyolo.hooks.metrics_log import MetricsLog
from mindyolo.hooks.plots import Plots
from mindyolo.jobs.results import TrainResult
from mindyolo.jobs.session import save_dir_of
from mindyolo.jobs.train_setup import RunContext
from mindyolo.metrics.records import main_score
from mindyolo.metrics.table import headline, score_table
from mindyolo.visualize.plot_worker import PATIENCE
from mindyolo.visualize.run_reader import PAGE
from mindyolo.visualize.run_status import write_status

logger = logging.getLogger(__name__)
_AFTER_SIGNAL = 60  # seconds that a stopped run waits for its report


def _prefix(name: str) -> str:
    return f"{name}: " if name else ""


def _saved_weights(model: ModelRun, path: Path, group: HostGroup) -> Tensors:
    tensors = load_weights(path).tensors if group.is_leader else {}
    parameters = model.step.network.named_parameters()
    return share_tensors({name: tensors[name] for name in parameters if name in tensors}, group)


def _best_record(model: ModelRun, group: HostGroup) -> dict[str, Any] | None:
    metrics = model.hooks.find(MetricsLog)
    best: dict[str, Any] | None = group.broadcast(
        metrics.best(model.val_sets[0].name) if metrics and model.val_sets else None
    )
    return best


def _draw_scores_if_missing(model: ModelRun, best: dict[str, Any], weights: Path, group: HostGroup) -> None:
    """They are missing if the run was killed between the best evaluation and its plots."""
    plots = model.hooks.find(Plots)
    if group.broadcast(plots is not None and plots.scored_step != best["step"]):
        model.evaluator.forward.load(_saved_weights(model, weights, group))
        model.evaluator.evaluate(model.val_sets[0])
        if plots:
            plots.draw_scores(best)


def _best_is_current(model: ModelRun) -> bool:
    """It is not, after a run has trained on with its evaluation turned off."""
    metrics = model.hooks.find(MetricsLog)
    return bool(model.val_sets) or (metrics is not None and metrics.has_scored(model.progress.step))


def _finish_model(model: ModelRun, context: RunContext, run_is_done: bool) -> TrainResult:
    group = context.group
    folder = context.folder.of_model(model.name)
    prefix = _prefix(model.name)
    model.closed = True
    weights = folder.best if group.broadcast(folder.best.exists() and _best_is_current(model)) else folder.last
    best = _best_record(model, group)
    if run_is_done and best:
        logger.info(
            "%sBest on %s, in epoch %d: %s\n%s", prefix, best["split"], best["epoch"], headline(best), score_table(best)
        )
        _draw_scores_if_missing(model, best, weights, group)
    if run_is_done and model.test_sets:
        for record in model.evaluate(_saved_weights(model, weights, group), model.test_sets):
            logger.info("%s%s on %s:\n%s", prefix, weights.name, record["split"], score_table(record))
    return TrainResult(folder.path, weights, model.progress.step, best, model.progress.stop_reason)


def _why_unfinished(trainer: Trainer) -> str:
    return signal.Signals(trainer.stop.signal).name if trainer.stop.signal else "the time is up (--max_time)"


def _write_statuses(trainer: Trainer, context: RunContext) -> None:
    if trainer.done:
        write_status(context.folder.path, "finished")
    else:
        write_status(context.folder.path, "stopped", _why_unfinished(trainer))
    for model in trainer.models:
        folder = context.folder.of_model(model.name).path
        if model.progress.failed:
            write_status(folder, "failed", "Training has diverged.")
        elif trainer.done:
            write_status(folder, "finished", model.progress.stop_reason)
        else:
            write_status(folder, "stopped", _why_unfinished(trainer))


def finish_run(trainer: Trainer, context: RunContext, uploads: Uploads) -> TrainResult:
    shown = save_dir_of(context.job.shared).shown
    folder = context.folder
    trainer.checkpointer.flush(folder.wait_lock)
    results = {model.name: _finish_model(model, context, trainer.done) for model in trainer.models}
    if context.group.is_leader:
        _write_statuses(trainer, context)
    for model in trainer.models:
        model.hooks.call(Hook.on_train_end, model.run)
    context.group.heartbeat("drawing", SLOW, Phase.HOOKS)
    if context.plot_worker.finish(_AFTER_SIGNAL if trainer.stop.signal else PATIENCE):
        logger.info("The report is %s", shown(folder.path / PAGE))
    uploads.finish()

    usable = [model.name for model in trainer.models if not model.progress.failed]
    if not usable:
        raise RunError("Every model has failed, with non-finite updates. The warnings above say what to try.")
    if trainer.done:
        for name, result in results.items():
            why = f": {result.stop_reason}" if result.stop_reason else ""
            logger.info("%sFinished%s. The weights to use are %s", _prefix(name), why, shown(result.weights))
    else:
        reason = _why_unfinished(trainer)
        steps = ", ".join(str(result.step) for result in results.values())
        logger.info("Saved at step %s and stopped: %s. Go on with --resume %s", steps, reason, shown(folder.path))
        results = {name: replace(result, stop_reason=reason) for name, result in results.items()}
    candidates = [results[name] for name in usable]
    best = max(candidates, key=lambda result: main_score(result.scores) if result.scores else -1)
    return replace(best, folder=folder.path, members=results) if context.job.is_joint else best
