"""Worker processes that make batches ahead of the trainer, and deliver them in order."""

import itertools
import os
import subprocess
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection

import cv2
import numpy as np

from mindyolo.data.collate import Batch, BatchMaker
from mindyolo.data.sampler import BatchPlan
from mindyolo.data.shared_memory import ArrayLayout, SharedMemory
from mindyolo.errors import MindYoloError, RunError
from mindyolo.io.subprocess import describe_exit, die_with_parent, parent_connection, start_helper

SLOTS = 2  # batches that each worker may have in hand
# Without the last two, the C library gives each image's memory back to the system, and faults it in again.
_WORKER_SETTINGS = {"OPENBLAS_NUM_THREADS": 1, "OMP_NUM_THREADS": 1}
_WORKER_SETTINGS |= {"MALLOC_MMAP_THRESHOLD_": 32 << 20, "MALLOC_TRIM_THRESHOLD_": 128 << 20}


def _make(maker: BatchMaker, plan: BatchPlan, images: np.ndarray | None = None) -> Batch:
    try:
        return maker(plan, images)
    except MindYoloError as error:
        raise RunError(f"A batch of epoch {plan.epoch + 1} could not be loaded: {error}") from None
    except Exception:
        raise RunError(f"Augmenting the images {plan.images} failed:\n{traceback.format_exc()}") from None


def _fill(slot: SharedMemory, maker: BatchMaker, plan: BatchPlan) -> tuple[list[ArrayLayout], int]:
    batch = _make(maker, plan, *slot.arrays([(plan.batch_shape, np.uint8)]))
    layouts = [(array.shape, array.dtype) for array in (batch.images, *batch.targets)]
    for place, array in zip(slot.arrays(layouts)[1:], batch.targets, strict=True):
        place[...] = array
    return layouts, batch.redrawn


def main() -> None:
    """A worker: draw each batch into the slot that came with its plan, and answer with the arrays' shapes."""
    die_with_parent()
    connection = parent_connection()
    try:
        maker, slots, threads = connection.recv()
        cv2.setNumThreads(threads)
        while True:
            plan, slot = connection.recv()
            try:
                connection.send(_fill(slots[slot], maker, plan))
            except RunError as error:
                connection.send(error)
    except (EOFError, ConnectionError):
        return


@dataclass(frozen=True)
class _Worker:
    process: "subprocess.Popen[bytes]"
    connection: Connection
    slots: Sequence[SharedMemory]

    def _died(self) -> RunError:
        return RunError(
            f"A loader worker (process {self.process.pid}) {describe_exit(self.process.wait())}. "
            "If memory is short, lower data.num_parallel_workers."
        )

    def send(self, message: object) -> None:
        try:
            self.connection.send(message)
        except ConnectionError:
            raise self._died() from None

    def receive(self, slot: int) -> Batch:
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            raise self._died() from None
        if isinstance(answer, RunError):
            raise answer
        layouts, redrawn = answer
        images, *targets = self.slots[slot].arrays(layouts)
        return Batch(images, tuple(targets), redrawn)


class Loader:
    """Iterates over the batches of `plans`. With no workers, they are made in this process as they are needed.

    A batch lies in a worker's memory, and is drawn over once the next has been asked for.
    """

    def __init__(self, maker: BatchMaker, plans: Iterable[BatchPlan], workers: int, threads: int = 1) -> None:
        """The loader closes the maker's memory."""
        self._maker = maker
        self._plans = iter(plans)
        self._memories = maker.images.memories
        self._workers: list[_Worker] = []
        self._pending: deque[tuple[_Worker, int]] = deque()
        self._lent: tuple[_Worker, int] | None = None
        environment = os.environ | {name: str(value) for name, value in _WORKER_SETTINGS.items()}
        for _ in range(workers):
            slots = [SharedMemory() for _ in range(SLOTS)]
            self._memories += slots
            descriptors = [memory.descriptor for memory in (*slots, *maker.images.memories)]
            self._workers.append(_Worker(*start_helper(__name__, descriptors, env=environment), slots))
            self._workers[-1].send((maker, slots, threads))
        self.restart(self._plans)

    def restart(self, plans: Iterable[BatchPlan]) -> None:
        """Go on with other plans. What was made ahead is dropped."""
        while self._pending:
            worker, slot = self._pending.popleft()
            worker.receive(slot)
        self._plans = iter(plans)
        self._lent = None
        for slot, worker in itertools.product(range(SLOTS), self._workers):
            self._order(worker, slot)

    def _order(self, worker: _Worker, slot: int) -> None:
        if (plan := next(self._plans, None)) is not None:
            worker.send((plan, slot))
            self._pending.append((worker, slot))

    def __iter__(self) -> Iterator[Batch]:
        return self

    def __next__(self) -> Batch:
        if self._lent:
            self._order(*self._lent)
        self._lent = self._pending.popleft() if self._pending else None
        return self._lent[0].receive(self._lent[1]) if self._lent else _make(self._maker, next(self._plans))

    def close(self) -> None:
        while self._workers:
            worker = self._workers.pop()
            worker.process.kill()
            worker.process.wait()
            worker.connection.close()
        while self._memories:
            self._memories.pop().close()
