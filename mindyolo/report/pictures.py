"""What the painter can be asked for. Each function writes its files, and returns a notice for the user or nothing."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mindyolo.data.batches import BatchMaker
from mindyolo.data.dataset import Split
from mindyolo.data.order import BatchPlan
from mindyolo.files import write_atomic
from mindyolo.metrics.coco import Truth
from mindyolo.metrics.mistakes import find_mistakes
from mindyolo.report import gallery, labels, scores
from mindyolo.report.drawing import Pen
from mindyolo.report.page import write_page
from mindyolo.report.record import FORMAT_VERSION, PAGE, SCORED, read_runs


def draw_batches(plots: Path, maker: BatchMaker, plans: Sequence[BatchPlan]) -> None:
    pen = Pen(maker.images.split.names)
    for number, plan in enumerate(plans, 1):
        write_atomic(plots / f"batch_{number}.jpg", gallery.batch(pen, maker, plan))


def draw_labels(plots: Path, split: Split, size: int) -> str:
    pen = Pen(split.names)
    write_atomic(plots / "labels.png", labels.statistics(split, size, pen))
    return pen.notice()


def draw_scores(
    plots: Path, split: Split, count: int, truth: Truth, detections: np.ndarray, about: Mapping[str, Any]
) -> str:
    pen, mistakes = Pen(split.names), find_mistakes(truth, detections, count, len(split.names))
    (plots / SCORED).unlink(missing_ok=True)  # it vouches for the others, so it is written last
    write_atomic(plots / "precision_recall.png", scores.precision_recall(mistakes, pen))
    write_atomic(plots / "f1.png", scores.f1(mistakes, pen))
    write_atomic(plots / "confusion.png", scores.confusion(mistakes, pen))
    write_atomic(plots / "predictions.jpg", gallery.typical(pen, split, mistakes))
    if worst := gallery.worst(pen, split, mistakes):
        write_atomic(plots / "worst.jpg", worst)
    else:
        (plots / "worst.jpg").unlink(missing_ok=True)
    best = {"threshold": mistakes.threshold, "f1": float(mistakes.f1.mean(axis=0).max())}
    write_atomic(plots / SCORED, json.dumps({"format_version": FORMAT_VERSION, **about, **best}))
    return pen.notice()


def draw_page(folder: Path) -> None:
    write_page(read_runs([str(folder)]), folder / PAGE, keep_curves=True)
