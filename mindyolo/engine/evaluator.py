"""Scores weights on a split. Each rank takes a share of the images, and rank 0 scores them all, once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from mindyolo.data.collate import EvalBatches
from mindyolo.distributed.heartbeat import COLLECTIVE, SLOW, WARM_UP, Phase
from mindyolo.distributed.host_group import HostGroup
from mindyolo.engine.inference import Forward
from mindyolo.io.logging import progress_bar
from mindyolo.metrics.coco_eval import GroundTruth, score
from mindyolo.runtime.host import core_share
from mindyolo.tasks.detect.nms import detect

F = TypeVar("F", bound=Forward)


@dataclass(frozen=True)
class EvalSet:
    name: str
    batches: EvalBatches
    count: int
    """The split's first `count` images are scored."""

    def truth(self) -> GroundTruth:
        split = self.batches.split
        rows = slice(split.starts[self.count])
        images = np.repeat(np.arange(self.count), np.diff(split.starts[: self.count + 1]))
        ignored = split.crowd[rows] | split.difficult[rows]
        return GroundTruth(images, split.boxes[rows], split.classes[rows], split.areas[rows], ignored)

    @property
    def has_labels(self) -> bool:
        return not self.truth().ignored.all()


class Evaluator(Generic[F]):
    def __init__(
        self,
        forward: F,
        names: Sequence[str],
        thresholds: tuple[float, float | None],
        group: HostGroup,
        lock_path: Path | None = None,
    ) -> None:
        """`thresholds` are `detect`'s."""
        self.forward = forward
        self._names = names
        self._thresholds = thresholds
        self._group = group
        self._lock_path = lock_path
        self.detections = np.zeros((0, 7))
        """On rank 0, the latest set's: image, box in the original's pixels, score, class."""

    def detect(self, eval_set: EvalSet) -> None:
        """Every rank calls this, and takes its share of the images."""
        group = self._group
        found = [np.zeros((0, 7))]
        own = range(group.rank, eval_set.count, group.size)
        with progress_bar(f"Evaluating {eval_set.name}", len(own)) as bar:
            group.heartbeat("evaluating", SLOW, Phase.EVALUATING)
            batches = eval_set.batches.read(own, min(core_share(group.rank_info), 4))
            for number, (images, placements) in enumerate(batches):
                group.heartbeat("evaluating", COLLECTIVE if number else WARM_UP, Phase.EVALUATING)
                outputs = self.forward(images)
                group.heartbeat("evaluating", SLOW, Phase.EVALUATING)
                for output, (index, placement) in zip(outputs, placements.items(), strict=False):
                    rows = detect(output, *self._thresholds, self.forward.has_objectness)
                    boxes = placement.to_original(rows[:, :4])
                    found.append(np.column_stack([np.full(len(rows), index), boxes, rows[:, 4:]]))
                bar.advance(len(placements))
        self.detections = np.concatenate([found[0], *group.gather(np.concatenate(found))])

    def evaluate(self, eval_set: EvalSet) -> dict[str, Any]:
        """Every rank calls this with the same weights loaded, and gets the same scores."""
        self.detect(eval_set)

        def score_all() -> dict[str, Any]:
            return score(eval_set.truth(), self.detections, range(eval_set.count), self._names)

        return {
            "split": eval_set.name,
            **self._group.on_leader("scoring", score_all, self._lock_path, Phase.EVALUATING),
        }
