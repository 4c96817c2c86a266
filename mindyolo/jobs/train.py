"""A training job: set-up, the loop, and the closing report."""

import contextlib
import logging
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mindyolo.checkpoint.retention import tidy
from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.checkpoint.state import State, member_documents, member_states
from mindyolo.checkpoint.writer import CheckpointWriter
from mindyolo.cloud.uploads import Uploads, on_this_disk, shown
from mindyolo.config.check_names import load_registered
from mindyolo.config.load import as_yaml
from mindyolo.config.multi_model import Job
from mindyolo.config.schema import Config
from mindyolo.data.build import Feed, worker_count
from mindyolo.distributed.heartbeat import SLOW, Phase
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.checkpointer import Checkpointer, share_tensors
from mindyolo.engine.distillation import LiveTeacher
from mindyolo.engine.hook import Hook
from mindyolo.engine.model_run import FAILED, ModelRun
from mindyolo.engine.signals import StopSignals
from mindyolo.engine.throughput import ThroughputMonitor
from mindyolo.engine.trainer import Trainer
from mindyolo.errors import InputError, Reported, RunError, suggest
from mindyolo.hooks.user_hooks import load_hook
from mindyolo.io.files import write_atomic, writing
from mindyolo.jobs import build, resume
from mindyolo.jobs.banner import describe_member, describe_run
from mindyolo.jobs.members import Seat, Surroundings
from mindyolo.jobs.results import TrainResult
from mindyolo.jobs.session import Session, open_session
from mindyolo.jobs.train_setup import Plan, plan_run
from mindyolo.jobs.weight_sources import open_weights
from mindyolo.runtime.host import core_share
from mindyolo.visualize.plot_worker import PlotWorker
from mindyolo.visualize.run_reader import PAGE

logger = logging.getLogger(__name__)
GivenHooks = Sequence[Hook] | Mapping[str, Sequence[Hook]]


def _users_hooks(job: Job, given: GivenHooks) -> dict[str, list[Hook]]:
    by_member = given if isinstance(given, Mapping) else dict.fromkeys(job.members, given)
    for name in by_member.keys() - job.members.keys():
        raise InputError(f"hooks names '{name}', which is no member of this run.{suggest(name, job.members)}")
    for config in job.members.values():
        load_registered(config)
    return {name: [*map(load_hook, config.hooks), *by_member.get(name, ())] for name, config in job.members.items()}


def _claim(
    config: Config, group: HostGroup, uploads: Uploads, cleanup: contextlib.ExitStack
) -> tuple[RunFolder, State | None]:
    """The run's folder and state on every rank. Rank 0 alone reads them, so the hosts need no shared disk."""
    claimed: list[RunFolder] = []
    found: list[State] = []
    local = on_this_disk(config)

    def on_leader() -> tuple[str, dict[str, Any] | None]:
        folder = resume.claim_folder(local)
        claimed.append(folder)
        cleanup.callback(folder.release)
        uploads.restore(folder)
        found.extend(filter(None, [resume.find_state(local, folder)]))
        return str(folder.path), found[0].document if found else None

    path, document = group.on_leader("opening the run's folder", on_leader)
    state = State(document, share_tensors(found[0].tensors if found else {}, group)) if document else None
    if not claimed:
        claimed.append(RunFolder(Path(path) if local is config else Path(local.save_dir, Path(path).name)))
        uploads.restore(claimed[0])
    cleanup.callback(uploads.close)
    return claimed[0], state


def _open_folder(plan: Plan, folder: RunFolder, state: State | None, session: Session) -> None:
    group = session.group
    with writing():
        if group.is_leader:
            write_atomic(folder.config, as_yaml(plan.job.settings()))
            for name in filter(None, plan.members):
                write_atomic(folder.member(name).config, as_yaml(plan.members[name].identity["settings"]))
            if state:
                resume.take_over(on_this_disk(plan.job.shared), folder, state.document)
                tidy(folder, state.document)
        session.output.log_to(folder.log(group.rank))
    group.watch_files(folder.log(group.rank), [folder.run_lock, folder.wait_lock, folder.save_lock, folder.stop_lock])


def _start(
    around: Surroundings, seats: Sequence[Seat], state: State | None, session: Session, cleanup: contextlib.ExitStack
) -> Checkpointer:
    """Bring every member to where the run stands."""
    plan = around.plan
    group = around.group
    states = member_states(state) if state else {}
    for name, own in plan.members.items():
        if state:
            resume.check_same_run(states[name].document, own.identity, name)
        else:
            build.initialise(own.step, own.config, plan.dataset.names, group, open_weights)
        if own.config.teacher and own.config.teacher in plan.members:
            around.members[name].teacher = LiveTeacher(plan.members[own.config.teacher].step, own.step)
    _open_folder(plan, around.folder, state, session)
    writer = cleanup.enter_context(contextlib.closing(CheckpointWriter(around.folder))) if group.is_leader else None
    checkpointer = Checkpointer({seat.member: seat.keeping for seat in seats}, plan.job.mode, group, writer)
    for name, saved in states.items():
        checkpointer.restore(member := around.members[name], saved)
        if not resume.stays_stopped(saved.document, plan.members[name].identity["settings"]):
            member.progress.stop_reason = ""
        member.progress.evaluation_due &= bool(member.eval_sets)
    return checkpointer


def _finish(trainer: Trainer, seats: Sequence[Seat], around: Surroundings, uploads: Uploads) -> TrainResult:
    config = around.plan.job.shared
    folder = around.folder
    trainer.checkpointer.flush(folder.wait_lock)
    results = {seat.member.name: seat.finish(trainer.done) for seat in seats}
    for member in trainer.members:
        member.hooks.call("on_train_end", member.run)
    if not trainer.signal:
        trainer.group.heartbeat("drawing", SLOW, Phase.HOOKS)
        if around.plot_worker.finish():
            logger.info("The report is %s", shown(config, folder.path / PAGE))
    uploads.finish()
    sound = [name for name, result in results.items() if result.stop_reason != FAILED]
    if not sound:
        raise RunError("Every member has failed, with non-finite updates. The warnings above say what to try.")
    if trainer.done:
        for name, result in results.items():
            reason = f": {result.stop_reason}" * bool(result.stop_reason)
            weights = shown(config, result.weights)
            logger.info("%sFinished%s. The weights to use are %s", f"{name}: " * bool(name), reason, weights)
    else:
        reason = signal.Signals(trainer.signal).name if trainer.signal else "the time is up (--max_time)"
        steps = ", ".join(str(result.step) for result in results.values())
        logger.info(
            "Saved at step %s and stopped: %s. Go on with --resume %s", steps, reason, shown(config, folder.path)
        )
        results = {name: replace(result, stop_reason=reason) for name, result in results.items()}
    best = max(map(results.__getitem__, sound), key=lambda result: result.scores["map"] if result.scores else -1)
    return replace(best, folder=folder.path, members=results) if around.plan.job.is_joint else best


def run_training(job: Job, hooks: GivenHooks = (), started: float | None = None) -> TrainResult:
    """`started` is when the command began, on `time.monotonic`'s clock."""
    started = time.monotonic() if started is None else started
    config = job.shared
    users_hooks = _users_hooks(job, hooks)
    with (
        contextlib.closing(StopSignals()) as interrupts,
        open_session(config) as session,
        contextlib.ExitStack() as cleanup,
    ):
        group = session.group
        members = dict[str, ModelRun]()
        uploads = Uploads(config, group)
        folder, state = _claim(config, group, uploads, cleanup)
        stored = member_documents(state.document) if state else {}
        if state:
            resume.check_same_members(state.document, job)
        plan = plan_run(job, stored, session)
        around = Surroundings(plan, folder, group, cleanup.enter_context(PlotWorker(folder.path)), started, members)
        seats = [Seat(name, users_hooks[name], around, cleanup) for name in plan.members]
        members |= {seat.member.name: seat.member for seat in seats}
        checkpointer = _start(around, seats, state, session, cleanup)
        del state, stored
        uploads.start()
        workers = worker_count(config, group.rank_info)
        describe_run(plan.job, plan.order, plan.maker, workers, group, shown(config, folder.path))
        for name, own in plan.members.items():
            describe_member(name, own.config, own.schedule, own.step, group.size)
        first = min(member.position for member in members.values())
        feed = cleanup.enter_context(contextlib.closing(Feed(config, plan.maker, plan.order, first, group)))
        trainer = Trainer(
            members=list(members.values()),
            sequential=job.mode == "sequential",
            batch_at=lambda position: plan.encoders.share_out(feed.batch_at(position)),
            checkpointer=checkpointer,
            group=group,
            deadline=config.max_time and started + config.max_time,
            pace=ThroughputMonitor(workers, core_share(group.rank_info)),
            interrupts=interrupts,
        )
        if group.is_leader:
            interrupts.on_signal = folder.announce_stop
        interrupts.install()
        trainer.train()
        feed.close()
        result = _finish(trainer, seats, around, uploads)
    if trainer.signal and not trainer.done:
        # Not 0, so that a scheduler sees the run as unfinished.
        place = shown(config, folder.path)
        raise Reported(f"Stopped by {result.stop_reason}; the state is saved in {place}.", 128 + trainer.signal)
    return result
