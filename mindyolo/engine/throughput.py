"""Times the loop, and says when the loader or one rank holds the run back."""

import logging
import math
import statistics
from collections import deque
from collections.abc import Sequence

logger = logging.getLogger(__name__)
_WINDOW = 20  # updates over which the wait for data is judged
_STARVED = 0.2  # the share of time spent waiting for data that is worth a warning
_SAMPLES = 5  # measurements in a row in which the same rank must be the slow one
_SLOWER = 1.3


class Means:
    """Seconds an update, between two log lines."""

    def __init__(self) -> None:
        self._updates = 0
        self._data = 0.0
        self._step = 0.0

    def add(self, data_seconds: float, step_seconds: float, updates: int) -> None:
        self._updates = self._updates + updates
        self._data = self._data + data_seconds
        self._step = self._step + step_seconds

    def take(self) -> dict[str, float]:
        means = {"data_s": round(self._data / self._updates, 4), "step_s": round(self._step / self._updates, 4)}
        self._updates = 0
        self._data = 0.0
        self._step = 0.0
        return means


class ThroughputMonitor:
    def __init__(self, workers: int, cores: int) -> None:
        self._workers = workers
        self._cores = cores
        self._recent: deque[tuple[float, float]] = deque(maxlen=_WINDOW)
        self._own_times: deque[Sequence[float]] = deque(maxlen=_SAMPLES)
        self._warned: set[object] = set()

    def watch_loader(self, data_seconds: float, total_seconds: float) -> None:
        """Take one update's longest wait for data on any rank, and its whole time."""
        self._recent.append((data_seconds, total_seconds))
        waited, total = (sum(column) for column in zip(*self._recent, strict=True))
        often = sum(wait > _STARVED / 2 * whole for wait, whole in self._recent) >= _WINDOW // 4
        if len(self._recent) < _WINDOW or not often or waited < _STARVED * total or "data" in self._warned:
            return
        self._warned.add("data")
        # Workers make a batch each in `total`; with none, the trainer makes one in `waited`.
        needed = math.ceil((self._workers * total or waited) / max(total - waited, 1e-9) * 1.2)
        few_cores = f", though this rank has only {self._cores} cores to run them" if needed > self._cores else ""
        logger.warning(
            "The run waits for data %.0f%% of the time. Try --data.num_parallel_workers %d (now %d)%s.",
            *(100 * waited / total, max(min(needed, 64), self._workers + 1), self._workers, few_cores),
        )

    def watch_ranks(self, own_seconds: Sequence[float]) -> None:
        """Take each rank's time for one update, without its waits for the others."""
        self._own_times.append(own_seconds)
        if len(own_seconds) < 2 or len(self._own_times) < _SAMPLES:
            return
        rank = max(range(len(own_seconds)), key=own_seconds.__getitem__)
        ratios = [times[rank] / statistics.median([*times[:rank], *times[rank + 1 :]]) for times in self._own_times]
        if min(ratios) > _SLOWER and rank not in self._warned:
            self._warned.add(rank)
            logger.warning(
                "Rank %d is persistently slower: it takes %.1f times as long as the others, which wait for it. "
                "Check its device, disk and cores.",
                *(rank, statistics.median(ratios)),
            )
