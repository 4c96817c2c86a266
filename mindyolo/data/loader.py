"""Worker processes that make batches ahead of the trainer, and deliver them in order."""

import itertools
import os
import subprocess
import tempfile
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import BinaryIO

import cv2
import numpy as np

from mindyolo.data.batches import Batch
from mindyolo.data.order import BatchPlan
from mindyolo.errors import MindYoloError, RunError
from mindyolo.processes import describe_exit, die_with_parent, parent_connection, start_helper

Maker = Callable[[BatchPlan], Batch]
_SLOTS = 2  # batches that each worker may have ready


def _anonymous_file() -> BinaryIO:
    """Memory that two processes share. It has no name, so it cannot be left behind or fill /dev/shm."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("mindyolo-batch"), "r+b")
    return tempfile.TemporaryFile()


def _make(maker: Maker, plan: BatchPlan) -> Batch:
    try:
        return maker(plan)
    except MindYoloError as error:
        raise RunError(f"A batch of epoch {plan.epoch + 1} could not be loaded: {error}") from None
    except Exception:
        raise RunError(f"Augmenting the images {list(plan.images)} failed:\n{traceback.format_exc()}") from None


def main() -> None:
    """A worker: write each batch into the slot that came with its plan, and answer with the arrays' shapes."""
    die_with_parent()
    connection = parent_connection()
    try:
        maker, threads, cores = connection.recv()
        cv2.setNumThreads(threads)
        if cores:
            os.sched_setaffinity(0, cores)
        while True:
            plan, descriptor = connection.recv()
            try:
                batch = _make(maker, plan)
                arrays = (batch.images, *batch.targets)
                with open(descriptor, "r+b", closefd=False) as slot:
                    slot.seek(0)
                    for array in arrays:
                        slot.write(np.ascontiguousarray(array).data)
                connection.send(([(array.shape, array.dtype) for array in arrays], batch.redrawn))
            except RunError as error:
                connection.send(error)
    except (EOFError, ConnectionError):
        return


@dataclass(frozen=True)
class _Worker:
    process: "subprocess.Popen[bytes]"
    connection: Connection
    slots: Sequence[BinaryIO]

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

    def receive(self, slot: BinaryIO) -> Batch:
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            raise self._died() from None
        if isinstance(answer, RunError):
            raise answer
        layout, redrawn = answer
        arrays = [np.empty(shape, dtype) for shape, dtype in layout]
        os.preadv(slot.fileno(), [array.data for array in arrays], 0)
        return Batch(arrays[0], tuple(arrays[1:]), redrawn)


class Loader:
    """Iterates over the batches of `plans`. With no workers, they are made in this process as they are needed."""

    def __init__(
        self, maker: Maker, plans: Iterable[BatchPlan], workers: int, threads: int = 1, cores: Sequence[int] = ()
    ) -> None:
        """`cores` are those that the workers may run on; by default, this process's."""
        self._maker, self._plans = maker, iter(plans)
        self._workers: list[_Worker] = []
        self._pending: deque[tuple[_Worker, BinaryIO]] = deque()
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        for _ in range(workers):
            slots = [_anonymous_file() for _ in range(_SLOTS)]
            process, connection = start_helper(__name__, [slot.fileno() for slot in slots], env=environment)
            self._workers.append(_Worker(process, connection, slots))
            self._workers[-1].send((maker, threads, list(cores)))
        for number, worker in itertools.product(range(_SLOTS), self._workers):
            self._order(worker, worker.slots[number])

    def _order(self, worker: _Worker, slot: BinaryIO) -> None:
        if (plan := next(self._plans, None)) is not None:
            worker.send((plan, slot.fileno()))
            self._pending.append((worker, slot))

    def __iter__(self) -> Iterator[Batch]:
        return self

    def __next__(self) -> Batch:
        if not self._pending:
            return _make(self._maker, next(self._plans))
        worker, slot = self._pending.popleft()
        batch = worker.receive(slot)
        self._order(worker, slot)
        return batch

    def close(self) -> None:
        while self._workers:
            worker = self._workers.pop()
            worker.process.kill()
            worker.process.wait()
            worker.connection.close()
            for slot in worker.slots:
                slot.close()
