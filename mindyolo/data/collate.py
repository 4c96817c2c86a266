"""Makes the arrays of a training or evaluation batch."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from mindyolo.config.transforms import Step
from mindyolo.data.box_capacity import BoxCapacity
from mindyolo.data.datasets import Split
from mindyolo.data.image_cache import DecodedImages, read_unchanged
from mindyolo.data.sampler import SAMPLE_STREAM, BatchPlan
from mindyolo.data.transforms.pipeline import Augmenter
from mindyolo.data.transforms.plugin import Transforms
from mindyolo.data.transforms.sample import GREY, Colour, Sample, Shape, fitted, letterbox, margins, resize, unlabelled
from mindyolo.structures import boxes

TargetBuilder = Callable[[Sequence[np.ndarray], Shape, BoxCapacity], tuple[np.ndarray, ...]]
_REDRAWS = 8


def _channels_first(image: np.ndarray, rgb: bool, planes: np.ndarray) -> None:
    cv2.split(image, list(planes[:: -1 if rgb else 1]))


@dataclass(frozen=True)
class Batch:
    images: np.ndarray
    """(batch, 3, height, width) uint8."""
    targets: tuple[np.ndarray, ...]
    """What the loss's encoder made of the labels."""
    redrawn: int
    """How many samples were drawn again because their boxes did not fit."""


@dataclass(frozen=True)
class Encoders:
    """Makes the targets of several losses from one batch's labels, one after another."""

    parts: tuple[TargetBuilder, ...]

    def __call__(self, labels: Sequence[np.ndarray], shape: Shape, room: BoxCapacity) -> tuple[np.ndarray, ...]:
        targets = [part(labels, shape, room) for part in self.parts]
        return np.cumsum([0, *map(len, targets)]), *(array for arrays in targets for array in arrays)

    def share_out(self, batch: Batch) -> list[Batch]:
        """The batch for each loss. They share its images."""
        bounds, *arrays = batch.targets
        return [replace(batch, targets=tuple(arrays[start:end])) for start, end in itertools.pairwise(bounds)]


@dataclass(frozen=True)
class BatchMaker:
    """Turns a plan into a batch. It has no state, so any process makes the same one."""

    images: DecodedImages
    stages: Sequence[Sequence[Step]]
    seed: int
    room: BoxCapacity
    target_builder: TargetBuilder
    rgb: bool = True
    transforms: Transforms = field(default_factory=Transforms)

    def sample(self, plan: BatchPlan, slot: int) -> tuple[Sample, bool]:
        """A sample whose boxes all fit, and whether that took more than one draw."""
        rng = np.random.default_rng([self.seed, SAMPLE_STREAM, plan.epoch, plan.first_position + slot])
        own, *partners = plan.picks(slot)
        draw = Augmenter(self.images, plan.shape, rng, partners, self.transforms)
        for attempt in range(_REDRAWS):
            sample = draw.sample(own, self.stages[plan.stage])
            if len(sample.boxes) <= self.room.image:
                return sample, attempt > 0
        return draw.sample(own, []), True

    def __call__(self, plan: BatchPlan, images: np.ndarray | None = None) -> Batch:
        """`images` is the array to draw into."""
        images = np.empty(plan.batch_shape, np.uint8) if images is None else images
        labels = []
        redrawn = 0
        for slot in range(len(images)):
            sample, again = self.sample(plan, slot)
            _channels_first(sample.image, self.rgb, images[slot])
            labels.append(np.concatenate([sample.classes[:, None], boxes.to_centres(sample.boxes)], axis=1))
            redrawn += again
        return Batch(images, self.target_builder(labels, plan.shape, self.room), redrawn)


@dataclass(frozen=True)
class Placement:
    """Where an image lies in the network's input."""

    size: tuple[int, int]
    """The original's width and height."""
    scale: tuple[float, float]
    margin: tuple[int, int]

    def to_original(self, found: np.ndarray) -> np.ndarray:
        """Map (n, 4) xyxy boxes from the network's input to the original image."""
        return boxes.clip((found - np.tile(self.margin, 2)) / np.tile(self.scale, 2), *self.size)


def place_image(
    image: np.ndarray, planes: np.ndarray, rgb: bool, colour: Colour, size: Shape | None = None
) -> Placement:
    """Letterbox `image` into (3, height, width) `planes`. `size` is the original's, if training has shrunk it."""
    room = (planes.shape[1], planes.shape[2])
    (width, height) = size or image.shape[1::-1]
    sample = resize(unlabelled(image), fitted((height, width), room), smooth=size is None)
    _channels_first(letterbox(sample, room, colour).image, rgb, planes)
    scale = (sample.image.shape[1] / width, sample.image.shape[0] / height)
    return Placement((width, height), scale, margins(sample.image.shape, room))


@dataclass(frozen=True)
class EvalBatches:
    """Letterboxed images in batches of one size; a short batch is filled with blank images."""

    split: Split
    shapes: np.ndarray
    """(images, 2) each image's input shape, which so never depends on its batch or rank."""
    batch_size: int
    rgb: bool = True
    colour: Colour = GREY
    as_trained: DecodedImages | None = None
    """Read and shrink as training does, so that images learnt by heart are the very same."""

    def _make(self, indices: Sequence[int]) -> tuple[np.ndarray, dict[int, Placement]]:
        height, width = self.shapes[indices[0]].tolist()
        images = np.zeros((self.batch_size, 3, height, width), np.uint8)
        placements = {}
        for slot, index in enumerate(indices):
            image = self.as_trained.get(index) if self.as_trained else read_unchanged(self.split, index)
            size = tuple(self.split.sizes[index].tolist()) if self.as_trained else None
            placements[index] = place_image(image, images[slot], self.rgb, self.colour, size)
        return images, placements

    def read(self, indices: Sequence[int], threads: int) -> Iterator[tuple[np.ndarray, dict[int, Placement]]]:
        """Yield each of `indices` once. Decoding and resizing release the GIL, so threads are enough to read ahead."""
        by_shape: dict[tuple[int, ...], list[int]] = {}
        for index in indices:
            by_shape.setdefault(tuple(self.shapes[index]), []).append(index)
        pending: deque[Future[tuple[np.ndarray, dict[int, Placement]]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for alike in by_shape.values():
                for start in range(0, len(alike), self.batch_size):
                    pending.append(pool.submit(self._make, alike[start : start + self.batch_size]))
                    if len(pending) > threads:
                        yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
