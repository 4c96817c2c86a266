"""The sampler: which images make each batch.

It is a pure function of seed, epoch and position, whatever the number of ranks and workers.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mindyolo.config.transforms import Stages
from mindyolo.data.shapes import rectangular_shapes, square_shapes

# These keep the random streams of one seed apart.
ORDER_STREAM = 0
SAMPLE_STREAM = 1
# A mosaic's partners come from at least so many of the latest batches, and images.
WINDOW_BATCHES = 8
_WINDOW_IMAGES = 256


@dataclass(frozen=True)
class BatchPlan:
    """One rank's part of a batch."""

    epoch: int
    stage: int
    shape: tuple[int, int]
    first_position: int
    """The place in the epoch of the first of `images`."""
    number: int
    """Of the batch, in the whole run."""
    window: np.ndarray
    """(batches, images) this part's images, and those of the batches before it, latest first."""

    @property
    def images(self) -> list[int]:
        return list(self.window[0].tolist())

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.window.shape[1], 3, *self.shape

    def picks(self, slot: int) -> list[tuple[int, int]]:
        """A sample's image and its possible partners, each with the turn at which this rank trains on it.

        Partners stood at the same place in earlier batches. So on any number of ranks, this one has decoded them.
        """
        share = self.window.shape[1]
        return [(image, (self.number - age) * share + slot) for age, image in enumerate(self.window[:, slot].tolist())]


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

    @property
    def window(self) -> int:
        """How many earlier batches a sample's partners come from."""
        return max(WINDOW_BATCHES, math.ceil(_WINDOW_IMAGES / self.batch_size))

    @functools.cached_property
    def _shapes(self) -> dict[int, np.ndarray]:
        sizes = self.image_sizes
        return {
            size: rectangular_shapes(sizes, size, self.stride) if self.rect else square_shapes(len(sizes), size)
            for size in self.sizes
        }

    def _epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """(batches, images), and each batch's size. Epochs below 0 give the first batches their partners."""
        rng = np.random.default_rng([self.seed, ORDER_STREAM, epoch % 2**32])
        count = len(self.image_sizes)
        order = (rng.permutation(count) if self.shuffle else np.arange(count))[: self.batches * self.batch_size]
        if self.rect:
            height, width = self._shapes[max(self.sizes)][order].T
            order = order[np.argsort(height - width, kind="stable")]
        batches = order.reshape(self.batches, self.batch_size)
        if self.rect and self.shuffle:
            batches = rng.permutation(batches)
        return batches, rng.choice(self.sizes, self.batches)

    def plans(self, epoch: int, rank: int, ranks: int) -> list[BatchPlan]:
        share = self.batch_size // ranks
        stage = self.stages.stage_of(epoch, self.epochs)
        batches, sizes = self._epoch(epoch)
        earlier_epochs = math.ceil(self.window / self.batches)
        earlier = [self._epoch(before)[0] for before in range(epoch - earlier_epochs, epoch)]
        own = np.concatenate([*earlier, batches])[-self.batches - self.window :, rank * share : (rank + 1) * share]
        plans = []
        for number, (images, size) in enumerate(zip(batches, sizes, strict=True)):
            height, width = self._shapes[size][images].max(axis=0).tolist()
            position = number * self.batch_size + rank * share
            window = own[number : number + self.window + 1][::-1]
            plans.append(BatchPlan(epoch, stage, (height, width), position, epoch * self.batches + number, window))
        return plans

    def plans_from(self, position: int, rank: int = 0, ranks: int = 1) -> Iterator[BatchPlan]:
        """This rank's plans from a batch, counted over the whole run, to the end."""
        first_epoch, first_batch = divmod(position, self.batches)
        for epoch in range(first_epoch, self.epochs):
            plans = self.plans(epoch, rank, ranks)
            yield from plans[first_batch:] if epoch == first_epoch else plans
