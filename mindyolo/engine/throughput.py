"""Times the training loop from outside, and warns when the dataloader or one rank is the bottleneck."""

import contextlib
import logging
import math
import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mindyolo.distributed.heartbeat import Phase
from mindyolo.engine.model_run import ModelRun

logger = logging.getLogger(__name__)
_WINDOW = 20  # updates over which the wait for data is judged
_STARVED = 0.2  # the share of time spent waiting for data that is worth a warning
_SAMPLES = 5  # measurements in a row in which the same rank must be the slow one
_SLOWER = 1.3


class Timing(NamedTuple):
    """One rank's seconds for one update."""

    data: float
    total: float
    own: float | None
    """Without its waits for the other ranks. It is known only for an update that waited for the device."""


@dataclass
class _Sums:
    updates: int = 0
    data: float = 0.0
    step: float = 0.0


class ThroughputMonitor:
    def __init__(self, spent: Callable[[], Mapping[Phase, float]], workers: int, cores: int) -> None:
        """`spent` gives this rank's seconds so far in each phase."""
        self._spent = spent
        self._workers = workers
        self._cores = cores
        self._since_log: defaultdict[str, _Sums] = defaultdict(_Sums)
        self._latest: Timing | None = None
        self._recent: deque[tuple[float, float]] = deque(maxlen=_WINDOW)
        self._own_times: deque[Sequence[float]] = deque(maxlen=_SAMPLES)
        self._warned_of_loader = False
        self._slow_ranks: set[int] = set()

    @contextlib.contextmanager
    def measure(self, models: Sequence[ModelRun]) -> Iterator[None]:
        """Around the loading, the gradients, the update and its hooks. Compilation is not counted."""
        steps_before = {model: model.progress.step for model in models}
        before = self._spent()
        yield
        seconds = {phase: now - before[phase] for phase, now in self._spent().items()}
        updated = [model for model in models if model.progress.step > steps_before[model]]
        data = seconds[Phase.DATA]
        step = seconds[Phase.GRADIENTS] + seconds[Phase.UPDATE]
        for model in models:
            sums = self._since_log[model.name]
            sums.updates += model in updated
            sums.data += data
            sums.step += step
        own = data + seconds[Phase.GRADIENTS] + seconds[Phase.HOOKS]
        timing = Timing(data, data + step, own if any(model.synced for model in updated) else None)
        self._latest = None if seconds[Phase.COMPILING] else timing

    def take_means(self, model: ModelRun) -> dict[str, float]:
        """The seconds for each update since the model's last log line."""
        sums = self._since_log.pop(model.name)
        return {"data_s": round(sums.data / sums.updates, 4), "step_s": round(sums.step / sums.updates, 4)}

    def take_latest(self) -> Timing | None:
        latest = self._latest
        self._latest = None
        return latest

    def compare_ranks(self, timings: Sequence[Timing]) -> None:
        """On rank 0, with every rank's timing of one update."""
        slowest = max(timings, key=lambda timing: timing.data)
        self.watch_loader(slowest.data, slowest.total)
        self.watch_ranks([timing.own for timing in timings if timing.own is not None])

    def watch_loader(self, data_seconds: float, total_seconds: float) -> None:
        """Take one update's longest wait for data on any rank, and its whole time."""
        self._recent.append((data_seconds, total_seconds))
        if len(self._recent) < _WINDOW or self._warned_of_loader:
            return
        waited = sum(wait for wait, _ in self._recent)
        total = sum(whole for _, whole in self._recent)
        often = sum(wait > _STARVED / 2 * whole for wait, whole in self._recent) >= _WINDOW // 4
        if not often or waited < _STARVED * total:
            return
        self._warned_of_loader = True
        # Workers make a batch each in `total`; with none, the trainer makes one in `waited`.
        needed = math.ceil((self._workers * total or waited) / max(total - waited, 1e-9) * 1.2)
        few_cores = f", though this rank has only {self._cores} cores to run them" if needed > self._cores else ""
        logger.warning(
            "The run waits for data %.0f%% of the time. Try --data.num_parallel_workers %d (now %d)%s.",
            100 * waited / total,
            max(min(needed, 64), self._workers + 1),
            self._workers,
            few_cores,
        )

    def watch_ranks(self, own_seconds: Sequence[float]) -> None:
        """Take each rank's time for one update, without its waits for the others."""
        if len(own_seconds) < 2:
            return
        self._own_times.append(own_seconds)
        if len(self._own_times) < _SAMPLES:
            return
        rank = max(range(len(own_seconds)), key=own_seconds.__getitem__)
        ratios = [times[rank] / statistics.median([*times[:rank], *times[rank + 1 :]]) for times in self._own_times]
        if min(ratios) > _SLOWER and rank not in self._slow_ranks:
            self._slow_ranks.add(rank)
            logger.warning(
                "Rank %d is persistently slower: it takes %.1f times as long as the others, which wait for it. "
                "Check its device, disk and cores.",
                rank,
                statistics.median(ratios),
            )
