"""A training job: set-up, the loop, and the closing report."""

import contextlib
import logging
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mindyolo import build
from mindyolo.checkpoint.folder import RunFolder
from mindyolo.checkpoint.state import State
from mindyolo.checkpoint.transfer import class_count, stored_anchors
from mindyolo.checkpoint.weights import load_weights
from mindyolo.checkpoint.writer import CheckpointWriter, tidy
from mindyolo.config.loading import dump_config, plain_settings
from mindyolo.config.losses import KEYS
from mindyolo.config.notices import training_notices
from mindyolo.config.registered import load_registered
from mindyolo.config.schema import Config
from mindyolo.config.values import count_of
from mindyolo.data.batches import BatchMaker
from mindyolo.data.dataset import Dataset, Split
from mindyolo.data.order import EpochOrder
from mindyolo.engine.evaluator import EvalSet, Evaluator
from mindyolo.engine.hook import Hook, Hooks, Progress, Run
from mindyolo.engine.interrupts import Interrupts
from mindyolo.engine.pace import Pace
from mindyolo.engine.snapshot import Checkpointer, share_tensors
from mindyolo.engine.step import Tensors, TrainStep
from mindyolo.engine.trainer import Cadence, Trainer
from mindyolo.errors import Reported, RunError
from mindyolo.files import write_atomic
from mindyolo.hooks.loading import load_hook
from mindyolo.hooks.pictures import Pictures
from mindyolo.hooks.records import MetricsLog
from mindyolo.hooks.timing import TimingLog
from mindyolo.jobs import adapting, feeding, resuming
from mindyolo.jobs.describing import describe_choices, describe_run, weight_description
from mindyolo.jobs.fetching import open_weights, other_meaning
from mindyolo.jobs.results import TrainResult
from mindyolo.jobs.session import Session, open_session
from mindyolo.jobs.uploading import Uploads, on_this_disk, shown
from mindyolo.metrics.table import headline, score_table
from mindyolo.optim.schedule import Schedule
from mindyolo.report.record import PAGE
from mindyolo.runtime import watchdog
from mindyolo.runtime.group import Group

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Plan:
    """Everything that is decided, and can be refused, before the run's folder is written to."""

    config: Config
    dataset: Dataset
    order: EpochOrder
    schedule: Schedule
    step: TrainStep
    maker: BatchMaker
    validation: list[EvalSet]
    tests: list[EvalSet]

    def identity(self) -> dict[str, Any]:
        splits = {name: split.fingerprint for name, split in self.dataset.splits.items() if not name.startswith("test")}
        return {"settings": plain_settings(self.config), "global_batch": self.order.batch_size, "splits": splits}


def _adapt(config: Config, split: Split, state: State | None, group: Group) -> Config:
    """Settle what the config leaves to the run. Rank 0 decides, since only it reads the weights."""
    order = build.create_order(config, split, group.size)
    length = adapting.RunLength(order.batches, order.batch_size, build.create_schedule(config, order).accumulate)

    def choose() -> dict[str, Any]:
        if state:
            return adapting.chosen_before(config, state.document["settings"])
        anchors = None
        if config.weight:
            weights = open_weights(config.weight, config)
            if difference := other_meaning(weights, config):
                logger.warning("%s The config's are used.", difference)
            if config.network.anchors and class_count(weights, config.network):
                anchors = stored_anchors(weights) or config.network.anchors
        return adapting.choose(config, split, length, anchors)

    values = group.on_leader("choosing the auto values", choose)
    describe_choices(config, values)
    if "mean_over" in KEYS[config.standard_loss] and config.loss.mean_over is None:
        # Kept from the run's start, so that the gradient has one size on any number of ranks.
        before = state.document["settings"]["loss"].get("mean_over") if state else None
        values["loss.mean_over"] = before or order.batch_size // group.size
    return adapting.with_values(config, values)


def _plan(config: Config, state: State | None, session: Session) -> _Plan:
    group = session.group
    build.global_batch(config, group.size)  # refused before the dataset is read
    needs = {"train": True, "val": config.run_eval and not config.overfit_batches, "test": config.run_test}
    dataset = session.open_dataset(config, [kind for kind, needed in needs.items() if needed])
    config = _adapt(config, dataset.splits["train"], state, group)
    for notice in training_notices(config):
        logger.warning(notice)
    group.doing("building the network", watchdog.SLOW)
    if not config.single_cls:
        data = config.data.model_copy(update={"nc": len(dataset.names), "names": dataset.names})
        config = config.model_copy(update={"data": data})
    order = build.create_order(config, dataset.splits["train"], group.size)
    schedule = build.create_schedule(config, order)
    images = order.batch_size * schedule.accumulate
    step = build.create_step(config, len(dataset.names), images, session.target, group.size, group.doing)
    maker = build.create_maker(config, dataset.splits["train"], order, step.loss.encoder, group.size)
    validation = build.create_validation(config, dataset, order, group.size)
    tests = build.create_eval_sets(config, dataset, "test", group.size) if config.run_test else []
    return _Plan(config, dataset, order, schedule, step, maker, validation, tests)


def _claim(
    config: Config, group: Group, uploads: Uploads, cleanup: contextlib.ExitStack
) -> tuple[RunFolder, State | None]:
    """The run's folder and state on every rank. Rank 0 alone reads them, so the hosts need no shared disk."""
    claimed: list[RunFolder] = []
    found: list[State] = []
    local = on_this_disk(config)

    def on_leader() -> tuple[str, dict[str, Any] | None]:
        folder = resuming.claim_folder(local)
        claimed.append(folder)
        cleanup.callback(folder.release)
        uploads.restore(folder)
        found.extend(filter(None, [resuming.find_state(local, folder)]))
        return str(folder.path), found[0].document if found else None

    path, document = group.on_leader("opening the run's folder", on_leader)
    state = State(document, share_tensors(found[0].tensors if found else {}, group)) if document else None
    if not claimed:
        claimed.append(RunFolder(Path(path) if local is config else Path(local.save_dir, Path(path).name)))
        uploads.restore(claimed[0])
    cleanup.callback(uploads.close)
    return claimed[0], state


def _open_folder(plan: _Plan, folder: RunFolder, state: State | None, session: Session) -> None:
    group = session.group
    try:
        if group.is_leader:
            write_atomic(folder.config, dump_config(plan.config))
            if state:
                resuming.take_over(on_this_disk(plan.config), folder, state.document)
                tidy(folder, state.document)
        session.output.log_to(folder.log(group.rank))
    except OSError as error:
        raise RunError(f"Writing {error.filename} failed: {error.strerror}. Make room, or mend the disk.") from None
    group.watch_files(folder.log(group.rank), [folder.run_lock, folder.wait_lock, folder.save_lock, folder.stop_lock])


def _cadence(config: Config, batches: int, started: float) -> Cadence:
    interval = config.val_check_interval
    return Cadence(
        log_interval=config.log_interval,
        save_interval=config.save_interval,
        evaluates_epoch=lambda epoch: config.eval_plan.is_due(epoch, config.epochs),
        eval_batches=count_of(interval, batches) if interval else 0,
        max_skipped_updates=config.max_skipped_updates,
        deadline=config.max_time and started + config.max_time,
    )


def _start(
    plan: _Plan, folder: RunFolder, state: State | None, hooks: Hooks, session: Session, cleanup: contextlib.ExitStack
) -> tuple[Checkpointer, Progress]:
    """Bring the step to where the run stands."""
    config, group, identity = plan.config, session.group, plan.identity()
    if state:
        resuming.check_same_run(state.document, identity)
    else:
        build.initialise(plan.step, config, plan.dataset.names, group, lambda name: open_weights(name, config))
    _open_folder(plan, folder, state, session)
    writer = cleanup.enter_context(contextlib.closing(CheckpointWriter(folder))) if group.is_leader else None
    keep = (config.keep_checkpoint_max, config.eval_plan.keep_checkpoint_max)
    description = weight_description(identity["settings"], plan.dataset.splits["train"])
    checkpointer = Checkpointer(plan.step, hooks, group, writer, identity, description, keep)
    progress = checkpointer.restore(state) if state else Progress()
    if state and not resuming.stays_stopped(state.document, identity["settings"]):
        progress.stop_reason = ""
    progress.evaluation_due &= bool(plan.validation)
    return checkpointer, progress


def _from_file(path: Path, step: TrainStep, group: Group) -> Tensors:
    tensors = load_weights(path).tensors if group.is_leader else {}
    return share_tensors({name: tensors[name] for name in step.network.named_parameters() if name in tensors}, group)


def _finish(
    trainer: Trainer, plan: _Plan, folder: RunFolder, metrics: MetricsLog, pictures: Pictures | None, uploads: Uploads
) -> TrainResult:
    config, group, progress = plan.config, trainer.group, trainer.progress
    trainer.checkpointer.flush(folder.wait_lock)
    weights = folder.best if group.broadcast(folder.best.exists()) else folder.last
    done = trainer.finished and not progress.evaluation_due
    scored = [
        record for record in metrics.evaluations() if plan.validation and record["split"] == plan.validation[0].name
    ]
    best = group.broadcast(max(scored, key=lambda record: record["map"], default=None))
    if best and done:
        logger.info("Best on %s, in epoch %d: %s\n%s", best["split"], best["epoch"], headline(best), score_table(best))
        if group.broadcast(bool(pictures and pictures.scored_step != best["step"])):  # a kill came before their drawing
            trainer.evaluator.forward.load(_from_file(weights, plan.step, group))
            trainer.evaluator.detect(plan.validation[0])
            if pictures:
                pictures.draw_scores(best)
    if plan.tests and done:
        for record in trainer.evaluate(_from_file(weights, plan.step, group), plan.tests):
            logger.info("%s on %s:\n%s", weights.name, record["split"], score_table(record))
    trainer.hooks.call("on_train_end", trainer.run)
    if pictures and not trainer.signal:
        group.doing("drawing", watchdog.SLOW)
        if pictures.finish():
            logger.info("The report is %s", shown(config, folder.path / PAGE))
    uploads.finish()
    reason, place = progress.stop_reason, shown(config, folder.path)
    if not done:
        reason = signal.Signals(trainer.signal).name if trainer.signal else "the time is up (--max_time)"
        logger.info("Saved at step %d and stopped: %s. Go on with --resume %s", progress.step, reason, place)
    else:
        logger.info("Finished%s. The weights to use are %s", f": {reason}" if reason else "", shown(config, weights))
    return TrainResult(folder.path, weights, progress.step, best, reason)


def run_training(config: Config, hooks: Sequence[Hook] = (), started: float | None = None) -> TrainResult:
    """`started` is when the command began, on `time.monotonic`'s clock."""
    started = time.monotonic() if started is None else started
    load_registered(config)
    users_hooks = [*map(load_hook, config.hooks), *hooks]
    with (
        contextlib.closing(Interrupts()) as interrupts,
        open_session(config) as session,
        contextlib.ExitStack() as cleanup,
    ):
        group, config = session.group, build.resolve_precision(config, session.target)
        uploads = Uploads(config, group)
        folder, state = _claim(config, group, uploads, cleanup)
        if state:  # the files of one run keep one name
            config = config.model_copy(update={"recipe_name": state.document["settings"]["recipe_name"]})
        plan = _plan(config, state, session)
        config, step, names = plan.config, plan.step, plan.dataset.names
        forward = build.create_forward(config, len(names), group.doing)
        evaluator = Evaluator(forward, names, build.thresholds(config), group, folder.wait_lock)
        metrics = MetricsLog(folder.metrics, step.loss.item_names, names)
        draws = config.plots and group.is_leader
        pictures = Pictures(folder, plan.maker, plan.order, evaluator, plan.validation) if draws else None
        ours = [
            *[metrics, TimingLog(folder.timing, group.spent, started)] * group.is_leader,
            *filter(None, [pictures]),
            *build.built_in_hooks(config, folder.path, plan.validation, group.is_leader),
        ]
        all_hooks = cleanup.enter_context(contextlib.closing(Hooks([*ours, *users_hooks], group.doing)))
        checkpointer, progress = _start(plan, folder, state, all_hooks, session, cleanup)
        del state
        uploads.start()
        workers = feeding.worker_count(config, group.layout)
        describe_run(
            config,
            plan.dataset,
            plan.order,
            plan.schedule,
            step,
            plan.maker,
            workers,
            group,
            shown(config, folder.path),
        )
        loader = feeding.create_loader(config, plan.maker, plan.order, (progress.epoch - 1, progress.batch), group)
        cleanup.callback(loader.close)
        sizes = (group.rank, group.size, config.epochs, plan.order.batches)
        trainer = Trainer(
            run=Run(folder.path, plain_settings(config), *sizes, progress, step.losses),
            progress=progress,
            step=step,
            schedule=plan.schedule,
            batches=loader,
            evaluator=evaluator,
            eval_sets=plan.validation,
            checkpointer=checkpointer,
            hooks=all_hooks,
            group=group,
            cadence=_cadence(config, plan.order.batches, started),
            pace=Pace(workers, feeding.loader_cores(group.layout)),
            interrupts=interrupts,
        )
        if group.is_leader:
            interrupts.on_signal = folder.announce_stop
        interrupts.install()
        trainer.train()
        loader.close()
        result = _finish(trainer, plan, folder, metrics, pictures, uploads)
    if trainer.signal and (progress.evaluation_due or not trainer.finished):
        # Not 0, so that a scheduler sees the run as unfinished.
        raise Reported(
            f"Stopped by {result.stop_reason}; the state is saved in {shown(config, folder.path)}.",
            128 + trainer.signal,
        )
    return result
