"""Which images make each batch: a pure function of seed, epoch and position, whatever the ranks and workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mindyolo.config.transforms import Stages
from mindyolo.data.shapes import rectangular_shapes, square_shapes

ORDER_STREAM, SAMPLE_STREAM = 0, 1  # keep the random streams of one seed apart


@dataclass(frozen=True)
class BatchPlan:
    """One rank's part of a batch."""

    epoch: int
    stage: int
    shape: tuple[int, int]
    first_position: int
    """The place in the epoch of the first of `images`."""
    images: tuple[int, ...]


@dataclass(frozen=True)
class EpochOrder:
    image_sizes: np.ndarray
    """(images, 2) width and height."""
    batch_size: int
    """Over all ranks."""
    batches: int
    """In each epoch. The images that are left over differ from epoch to epoch."""
    epochs: int
    stages: Stages
    sizes: Sequence[int]
    stride: int
    seed: int
    rect: bool = False
    shuffle: bool = True

    def plans(self, epoch: int, rank: int, ranks: int) -> list[BatchPlan]:
        rng = np.random.default_rng([self.seed, ORDER_STREAM, epoch])
        count = len(self.image_sizes)
        shapes = {
            size: rectangular_shapes(self.image_sizes, size, self.stride) if self.rect else square_shapes(count, size)
            for size in self.sizes
        }
        order = (rng.permutation(count) if self.shuffle else np.arange(count))[: self.batches * self.batch_size]
        if self.rect:
            height, width = shapes[max(self.sizes)][order].T
            order = order[np.argsort(height - width, kind="stable")]
        batches = order.reshape(self.batches, self.batch_size)
        if self.rect and self.shuffle:
            batches = rng.permutation(batches)
        share, stage = self.batch_size // ranks, self.stages.stage_of(epoch, self.epochs)
        plans = []
        for number, (images, size) in enumerate(zip(batches, rng.choice(self.sizes, self.batches), strict=True)):
            height, width = shapes[size][images].max(axis=0).tolist()
            own = tuple(images[rank * share : (rank + 1) * share].tolist())
            plans.append(BatchPlan(epoch, stage, (height, width), number * self.batch_size + rank * share, own))
        return plans

    def plans_from(self, epoch: int, batch: int, rank: int, ranks: int) -> Iterator[BatchPlan]:
        """This rank's plans from the given place to the end of the run."""
        for current in range(epoch, self.epochs):
            yield from self.plans(current, rank, ranks)[batch if current == epoch else 0 :]
