"""The dataloader: worker processes make batches ahead of the trainer, and deliver them in order."""

import contextlib
import itertools
import os
import subprocess
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection

import cv2
import numpy as np

from mindyolo.data.collate import Batch, BatchMaker
from mindyolo.data.sampler import BatchPlan
from mindyolo.data.shared_memory import ArrayLayout, SharedMemory
from mindyolo.errors import MindYoloError, RunError
from mindyolo.io.subprocess import describe_exit, die_with_parent, parent_connection, start_helper
from mindyolo.runtime.out_of_memory import is_out_of_memory, memory_advice

SLOTS = 2  # batches that each worker may have in hand
# Without the last two, the C library gives each image's memory back to the system, and faults it in again.
_WORKER_SETTINGS = {"OPENBLAS_NUM_THREADS": 1, "OMP_NUM_THREADS": 1}
_WORKER_SETTINGS |= {"MALLOC_MMAP_THRESHOLD_": 32 << 20, "MALLOC_TRIM_THRESHOLD_": 128 << 20}


def _make(maker: BatchMaker, plan: BatchPlan, images: np.ndarray | None = None) -> Batch:
    try:
        return maker(plan, images)
    except MindYoloError as error:
        raise RunError(f"A batch of epoch {plan.epoch + 1} could not be loaded: {error}") from None
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise RunError(f"Augmenting the images {plan.images} failed:\n{traceback.format_exc()}") from None


TargetLayouts = dict[str, dict[str, ArrayLayout]]  # by model, then by target


def _batch_in(slot: SharedMemory, shape: tuple[int, ...], layouts: TargetLayouts, redrawn: int) -> Batch:
    """A batch whose arrays are views of `slot`."""
    in_order = [layout for targets in layouts.values() for layout in targets.values()]
    arrays = iter(slot.arrays([(shape, np.uint8), *in_order]))
    images = next(arrays)
    targets = {model: {name: next(arrays) for name in names} for model, names in layouts.items()}
    return Batch(images, targets, redrawn)


def _fill(slot: SharedMemory, maker: BatchMaker, plan: BatchPlan) -> tuple[tuple[int, ...], TargetLayouts, int]:
    """Make a batch in `slot`, and return what `_batch_in` needs to find it there."""
    (images,) = slot.arrays([(plan.batch_shape, np.uint8)])
    batch = _make(maker, plan, images)
    layouts: TargetLayouts = {
        model: {name: (array.shape, array.dtype) for name, array in targets.items()}
        for model, targets in batch.targets.items()
    }
    for model, targets in _batch_in(slot, plan.batch_shape, layouts, batch.redrawn).targets.items():
        for name, shared in targets.items():
            shared[...] = batch.targets[model][name]
    return plan.batch_shape, layouts, batch.redrawn


def main() -> None:
    """A worker: make each batch in the slot that came with its plan, and answer with the arrays' shapes."""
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
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        connection.send(MemoryError(f"in a loader worker: {str(error) or 'MemoryError'}"))
        with contextlib.suppress(EOFError, ConnectionError):
            while True:  # stay until the trainer has read the answer, or it would report a dead worker
                connection.recv_bytes()


@dataclass(frozen=True)
class _Worker:
    process: "subprocess.Popen[bytes]"
    connection: Connection
    slots: Sequence[SharedMemory]

    def _died(self) -> RunError:
        return RunError(
            f"A loader worker (process {self.process.pid}) {describe_exit(self.process.wait())}. "
            f"If memory ran out: {memory_advice(training=True)}"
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
        if isinstance(answer, Exception):
            raise answer
        return _batch_in(self.slots[slot], *answer)


class DataLoader:
    """Gives a rank's batches by their position in the run. With no workers, they are made when they are asked for.

    A batch lies in a worker's memory, and is overwritten once the next has been asked for.
    """

    def __init__(
        self,
        maker: BatchMaker,
        plans_from: Callable[[int], Iterator[BatchPlan]],
        position: int = 0,
        workers: int = 0,
        threads: int = 1,
    ) -> None:
        """The workers begin at `position`. The loader closes the maker's memory."""
        self.workers = workers
        self._maker = maker
        self._plans_from = plans_from
        self._memories = maker.images.memories
        self._workers: list[_Worker] = []
        self._pending: deque[tuple[_Worker, int]] = deque()
        self._lent: tuple[_Worker, int] | None = None
        environment = os.environ | {name: str(value) for name, value in _WORKER_SETTINGS.items()}
        for _ in range(workers):
            slots = [SharedMemory() for _ in range(SLOTS)]
            self._memories += slots
            descriptors = [memory.descriptor for memory in (*slots, *maker.images.memories)]
            process, connection = start_helper(__name__, descriptors, env=environment)
            self._workers.append(_Worker(process, connection, slots))
            self._workers[-1].send((maker, slots, threads))
        self._seek(position)

    def _seek(self, position: int) -> None:
        """Go on from another position. What was made ahead is dropped."""
        while self._pending:
            worker, slot = self._pending.popleft()
            worker.receive(slot)
        self._position = position
        self._plans = self._plans_from(position)
        self._lent = None
        for slot, worker in itertools.product(range(SLOTS), self._workers):
            self._order(worker, slot)

    def _order(self, worker: _Worker, slot: int) -> None:
        plan = next(self._plans, None)
        if plan is not None:
            worker.send((plan, slot))
            self._pending.append((worker, slot))

    def batch_at(self, position: int) -> Batch:
        """It is quickest when the batches are asked for in order."""
        if position != self._position:
            self._seek(position)
        return next(self)

    def __iter__(self) -> Iterator[Batch]:
        return self

    def __next__(self) -> Batch:
        self._position += 1
        if self._lent:
            self._order(*self._lent)
            self._lent = None
        if not self._pending:
            return _make(self._maker, next(self._plans))
        worker, slot = self._lent = self._pending.popleft()
        return worker.receive(slot)

    def close(self) -> None:
        while self._workers:
            worker = self._workers.pop()
            worker.process.kill()
            worker.process.wait()
            worker.connection.close()
        while self._memories:
            self._memories.pop().close()
