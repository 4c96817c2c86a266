"""An evaluation job: score a weight file on a split, and write what it found."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.checkpoint.weights import Weights
from mindyolo.cloud.uploads import deliver, output_folder, shown, upload_now
from mindyolo.config.commands import EvalOptions
from mindyolo.config.schema import Config
from mindyolo.data.datasets import Dataset, Split
from mindyolo.distributed.heartbeat import SLOW
from mindyolo.engine.evaluator import EvalSet, Evaluator
from mindyolo.errors import InputError
from mindyolo.io.addresses import is_remote
from mindyolo.io.files import can_be_file, write_atomic, writing
from mindyolo.jobs import build
from mindyolo.jobs.load_model import category_ids, classes_in, forward_of, open_trained
from mindyolo.jobs.results import EvalResult
from mindyolo.jobs.session import Session, open_session
from mindyolo.metrics.table import headline, score_table
from mindyolo.tasks.detect.writers import coco_entries, json_list
from mindyolo.visualize.plot_worker import PlotWorker
from mindyolo.visualize.run_reader import FORMAT_VERSION

logger = logging.getLogger(__name__)


def open_for_evaluation(settings: dict[str, Any]) -> tuple[Config, Weights]:
    return open_trained(settings, {"save_dir": "./runs_test"})


def _open_dataset(config: Config, weights: Weights, split: str, session: Session) -> Dataset:
    count = classes_in(weights, config)
    dataset = session.open_dataset(config, [split.partition("/")[0]], None if config.single_cls else weights.names)
    if count not in (None, len(dataset.names)):
        raise InputError(
            f"{weights.path} predicts {count} classes and the dataset has {len(dataset.names)}. "
            "List the weights' classes, in their order, as data.names."
        )
    if not weights.description:
        classes = ", ".join(dataset.names[:5]) + ", ..." * (len(dataset.names) > 5)
        logger.info("The file names no classes or image size: taking %s, at %d px.", classes, config.img_size)
    return dataset


def _check_files(options: EvalOptions, of_dataset: Sequence[str] = ()) -> None:
    for flag, written in (("json", options.json_file), ("coco_json", options.coco_json)):
        if not written or is_remote(written):
            continue
        if not can_be_file(path := Path(written).expanduser()):
            raise InputError(f"--{flag} {written} cannot be written: give the path of a file.")
        if path.exists() and any(Path(each).exists() and path.samefile(each) for each in of_dataset):
            raise InputError(f"--{flag} {written} is a file of the dataset. Give another name.")


def _copy(path: Path, written: str) -> None:
    if is_remote(written):
        upload_now(path, written)
    elif written:
        write_atomic(Path(written).expanduser(), path.read_bytes())


def _ids_of(split: Split, weights: Weights) -> Sequence[int | str | None]:
    if all(each is None for each in split.category_ids):
        return category_ids(weights, split.names)
    if absent := [name for name, each in zip(split.names, split.category_ids, strict=True) if each is None]:
        logger.warning("The dataset has no id for %s, so their detections are not written.", ", ".join(absent[:8]))
    return split.category_ids


def _write_results(evaluator: Evaluator[Any], eval_set: EvalSet, weights: Weights, path: Path) -> None:
    split = eval_set.batches.split
    ids = _ids_of(split, weights)
    rows = evaluator.detections
    rows = rows[rows[:, 0].argsort(kind="stable")]
    starts = rows[:, 0].searchsorted(range(eval_set.count + 1))
    with json_list(path) as add:
        for image in range(eval_set.count):
            add(coco_entries(rows[starts[image] : starts[image + 1], 1:], split.image_id(image), ids))


def _tagged(name: str, eval_set: EvalSet, among: Sequence[EvalSet]) -> str:
    """With several named sets, each has files of its own."""
    stem = name.removesuffix(".json")
    return f"{stem}-{eval_set.name.replace('/', '-')}{name[len(stem) :]}" if len(among) > 1 else name


def run_evaluation(config: Config, weights: Weights, options: EvalOptions, notices: Sequence[str] = ()) -> EvalResult:
    """With several named sets the scores are the first's, and all of them are under `sets`."""
    with open_session(config, notices) as session, PlotWorker() as plot_worker:
        group = session.group
        config = build.resolve_precision(config, session.target)
        _check_files(options)  # indexing a dataset may take minutes
        dataset = _open_dataset(config, weights, options.split, session)
        _check_files(options, [origin for origins in dataset.origins.values() for origin in origins])
        scored = bool(options.json_file) or not options.coco_json
        eval_sets = build.create_eval_sets(config, dataset, options.split, group.size, scored)
        forward = forward_of(config, weights, dataset.names, group.heartbeat)
        folder = RunFolder(
            Path(group.on_leader("making the output folder", lambda: str(output_folder(config, reuse=True))))
        )
        evaluator = Evaluator(forward, dataset.names, build.thresholds(config), group, folder.wait_lock)
        records = []
        scores = None
        for eval_set in eval_sets:
            if not eval_set.has_labels:
                logger.info("%s has no labels, so it is not scored.", eval_set.name)
                evaluator.detect(eval_set)
            else:
                records.append(record := evaluator.evaluate(eval_set))
                logger.info("%s: %s\n%s", record["split"], headline(record), score_table(record))
                if config.plots and group.is_leader:
                    plots = folder.path / _tagged(folder.plots.name, eval_set, eval_sets)
                    found = eval_set.batches.split, eval_set.count, eval_set.truth(), evaluator.detections
                    plot_worker.order("draw_scores", plots, *found, {"split": eval_set.name})
            if options.coco_json and group.is_leader:
                group.heartbeat("writing the detections", SLOW)
                with writing():
                    _write_results(
                        evaluator,
                        eval_set,
                        weights,
                        path := folder.path / _tagged("coco_results.json", eval_set, eval_sets),
                    )
                    _copy(path, wanted := _tagged(options.coco_json, eval_set, eval_sets))
                logger.info("The detections are in %s", wanted)
        if records:
            sets = {"sets": {record["split"]: record for record in records}} if len(records) > 1 else {}
            scores = records[0] | sets | {"format_version": FORMAT_VERSION}
        group.heartbeat("writing the scores", SLOW)
        with writing():
            session.output.log_to(log := folder.path / "logs" / f"eval_rank_{group.rank}.log")
            if scores and group.is_leader:
                write_atomic(path := folder.path / "eval.json", json.dumps(scores, indent=2, ensure_ascii=False) + "\n")
                _copy(path, options.json_file)
                logger.info("The scores are in %s", options.json_file or shown(config, path))
                if config.plots and plot_worker.finish():
                    logger.info("The pictures are in %s", shown(config, plots if len(records) == 1 else folder.path))
        deliver(config, [*folder.path.glob("*.json"), *folder.path.glob("plots*/*")] * group.is_leader + [log])
    return EvalResult(folder.path, scores)
