"""Collates augmented samples into a training batch: its images, and the targets of each model's loss."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from mindyolo.config.transforms import Step
from mindyolo.data.box_capacity import BoxCapacity
from mindyolo.data.image_cache import DecodedImages
from mindyolo.data.sampler import SAMPLE_STREAM, BatchPlan
from mindyolo.data.transforms.pipeline import Augmenter
from mindyolo.data.transforms.plugin import Transforms
from mindyolo.data.transforms.sample import LabelReader, Sample, Shape
from mindyolo.structures.instances import Instances

Targets = dict[str, np.ndarray]
"""Arrays of fixed shapes, named as the arguments of the loss that takes them."""
TargetBuilder = Callable[[Sequence[Instances], Shape, BoxCapacity], Targets]
"""Makes the targets from each image's labels. It runs in the dataloader's workers, so it must pickle."""
_REDRAWS = 8


def write_planes(image: np.ndarray, planes: np.ndarray, rgb: bool) -> None:
    """Copy a (height, width, 3) BGR image into (3, height, width) `planes`."""
    cv2.split(image, list(planes[::-1] if rgb else planes))


@dataclass(frozen=True)
class Batch:
    images: np.ndarray
    """(batch, 3, height, width) uint8."""
    targets: Mapping[str, Targets]
    """By the name of the model. The models of a run share the images."""
    redrawn: int
    """How many samples were augmented again because they had too many boxes."""


@dataclass(frozen=True)
class BatchMaker:
    """Turns a plan into a batch. It has no state, so any process makes the same one."""

    images: DecodedImages
    read_labels: LabelReader
    stages: Sequence[Sequence[Step]]
    seed: int
    capacity: BoxCapacity
    target_builders: Mapping[str, TargetBuilder]
    """By the name of the model."""
    rgb: bool = True
    transforms: Transforms = field(default_factory=Transforms)

    def sample(self, plan: BatchPlan, slot: int) -> tuple[Sample, bool]:
        """A sample whose boxes all fit, and whether that took more than one try."""
        rng = np.random.default_rng([self.seed, SAMPLE_STREAM, plan.epoch, plan.first_position + slot])
        own, *partners = plan.picks(slot)
        augmenter = Augmenter(self.images, self.read_labels, plan.shape, rng, partners, self.transforms)
        for attempt in range(_REDRAWS):
            sample = augmenter.sample(own, self.stages[plan.stage])
            if len(sample.instances) <= self.capacity.per_image:
                return sample, attempt > 0
        return augmenter.sample(own, []), True

    def __call__(self, plan: BatchPlan, images: np.ndarray | None = None) -> Batch:
        """`images` is the array to write into."""
        if images is None:
            images = np.empty(plan.batch_shape, np.uint8)
        labels = []
        redrawn = 0
        for slot in range(len(images)):
            sample, again = self.sample(plan, slot)
            write_planes(sample.image, images[slot], self.rgb)
            labels.append(sample.instances)
            redrawn += again
        targets = {model: build(labels, plan.shape, self.capacity) for model, build in self.target_builders.items()}
        return Batch(images, targets, redrawn)
