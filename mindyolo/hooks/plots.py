"""Orders a run's pictures and its page from the painter."""

from collections.abc import Mapping, Sequence
from typing import Any

from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.data.collate import BatchMaker
from mindyolo.data.sampler import EpochOrder
from mindyolo.engine.evaluator import EvalSet, Evaluator
from mindyolo.engine.hook import Hook, Run
from mindyolo.hooks.metrics_log import MetricsLog
from mindyolo.visualize.plot_worker import PlotWorker
from mindyolo.visualize.run_reader import SCORED, read_document

_BATCHES = 3


class Pictures(Hook):
    priority = 40

    def __init__(
        self,
        plot_worker: PlotWorker,
        folder: RunFolder,
        metrics: MetricsLog,
        maker: BatchMaker,
        order: EpochOrder,
        evaluator: Evaluator[Any],
        sets: Sequence[EvalSet],
    ) -> None:
        """The first of `sets` decides which weights are best, and the pictures of scores are theirs."""
        self._folder = folder
        self._maker = maker
        self._order = order
        self._evaluator = evaluator
        self._sets = sets
        self._painter = plot_worker
        self._metrics = metrics
        self._begun = False
        self._best = -1.0
        self.scored_step: int | None = read_document(folder.plots / SCORED).get("step")
        """The step whose scores are drawn, or soon will be."""

    def _decides(self, record: Mapping[str, Any]) -> bool:
        return bool(self._sets) and record.get("split") == self._sets[0].name

    def on_train_start(self, run: Run) -> None:
        self._best = max((line["map"] for line in self._metrics.evaluations() if self._decides(line)), default=-1)

    def on_update(self, run: Run) -> None:
        """Not before the first, which it would delay."""
        if not self._begun:
            plots = self._folder.plots
            self._begun = True
            plans = self._order.plans(0, run.rank, run.ranks)[:_BATCHES]
            self._painter.order("draw_batches", plots, self._maker, plans)
            self._painter.order("draw_labels", plots, self._maker.images.split, run.settings["img_size"])

    def draw_scores(self, record: Mapping[str, Any]) -> None:
        """From the evaluator's latest detections, which are those of `record`."""
        eval_set = self._sets[0]
        self.scored_step = record["step"]
        found = eval_set.batches.split, eval_set.count, eval_set.truth(), self._evaluator.detections
        about = {key: record[key] for key in ("split", "epoch", "step")}
        self._painter.order("draw_scores", self._folder.plots, *found, about)

    def on_log(self, run: Run, record: Mapping[str, Any] | None = None) -> None:
        self._painter.order("draw_page", self._folder.path)
        if run.member:
            self._painter.order("draw_page", self._folder.path.parent)

    def on_eval(self, run: Run, record: Mapping[str, Any]) -> None:
        if self._decides(record) and record["map"] > self._best:
            self._best = record["map"]
            self.draw_scores(record)
        self.on_log(run)

    def on_train_end(self, run: Run) -> None:
        self.on_update(run)
        self.on_log(run)
