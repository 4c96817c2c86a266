"""Scores weights on a split. Each rank takes a share of the images, and rank 0 scores them all, once."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mindyolo.data.batches import EvalBatches
from mindyolo.engine.graph import Graph
from mindyolo.metrics.coco import Truth, score
from mindyolo.metrics.nms import detect
from mindyolo.models import Network
from mindyolo.runtime import watchdog
from mindyolo.runtime.compiling import Compiler
from mindyolo.runtime.framework import Tensor, nn
from mindyolo.runtime.group import Group
from mindyolo.runtime.host import core_share
from mindyolo.terminal import progress_bar


@dataclass(frozen=True)
class EvalSet:
    name: str
    batches: EvalBatches
    count: int
    """The split's first `count` images are scored."""

    def truth(self) -> Truth:
        split = self.batches.split
        rows = slice(split.starts[self.count])
        images = np.repeat(np.arange(self.count), np.diff(split.starts[: self.count + 1]))
        ignored = split.crowd[rows] | split.difficult[rows]
        return Truth(images, split.boxes[rows], split.classes[rows], split.areas[rows], ignored)


class _Inference(nn.Cell):
    def __init__(self, network: Network) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.head = network, network.head

    def construct(self, images: Tensor) -> Tensor:
        return self.head.decode(self.network(images))


class Evaluator:
    def __init__(
        self,
        network: Callable[[], Network],
        names: Sequence[str],
        thresholds: tuple[float, float | None],
        compiler: Compiler,
        group: Group,
        lock_path: Path | None = None,
    ) -> None:
        """`network` makes the evaluator's own, so evaluation cannot disturb training. `thresholds` are `detect`'s."""
        self._make_network, self._names, self._thresholds = network, names, thresholds
        self._compiler, self._group, self._lock_path = compiler, group, lock_path

    @functools.cached_property
    def _network(self) -> Network:
        self._group.doing("building the network", watchdog.SLOW)
        return self._make_network()

    @functools.cached_property
    def graph(self) -> Graph:
        return Graph("the network for evaluation", _Inference(self._network), self._compiler, self._group.doing)

    def _detect(self, eval_set: EvalSet) -> np.ndarray:
        """(detections, 7) for this rank's images: image, box in the original's pixels, score, class."""
        group, found = self._group, [np.zeros((0, 7))]
        own = range(group.rank, eval_set.count, group.size)
        with progress_bar(f"Evaluating {eval_set.name}", len(own)) as bar:
            group.doing("evaluating", watchdog.SLOW)
            for images, placements in eval_set.batches.read(own, min(core_share(group.layout), 4)):
                outputs = self.graph(Tensor(images)).asnumpy()
                group.doing("evaluating", watchdog.SLOW)
                for output, placement in zip(outputs, placements, strict=False):
                    rows = detect(output, *self._thresholds, self._network.head.has_objectness)
                    boxes = placement.to_original(rows[:, :4])
                    found.append(np.column_stack([np.full(len(rows), placement.index), boxes, rows[:, 4:]]))
                bar.advance(len(placements))
        return np.concatenate(found)

    def evaluate(self, weights: Mapping[str, np.ndarray], eval_set: EvalSet) -> dict[str, Any]:
        """Every rank calls this with the same weights, and gets the same scores."""
        self._network.load(dict(weights))
        shares = self._group.gather(self._detect(eval_set))

        def score_all() -> dict[str, Any]:
            return score(eval_set.truth(), np.concatenate(shares), range(eval_set.count), self._names)

        return {"split": eval_set.name, **self._group.on_leader("scoring", score_all, self._lock_path)}
