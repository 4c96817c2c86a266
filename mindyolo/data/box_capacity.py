"""The maximum boxes per image and per batch, which fix the shapes of the targets.

They are predicted from the labels and the augmentation.
"""

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass

import numpy as np

from mindyolo.config.transforms import CopyPaste, Mixup, Mosaic, PasteIn, Perspective, Step
from mindyolo.data.datasets import Split
from mindyolo.data.transforms.pipeline import PASTE_CHANCE

_TRIALS = 20_000
_SEEN_AT_FULL_SIZE = (0.1, 0.8)  # the share of a mosaic's boxes that stay in a view of a quarter of its canvas
_DEVIATIONS = 5


@dataclass(frozen=True)
class BoxCapacity:
    per_image: int
    """For one augmented sample; at least as many as the fullest image has."""
    usual_batch: int | None = None
    """For all samples of nearly every batch. A loss's work grows with it, so it is kept small."""

    def for_batch(self, labels: Sequence[Sized]) -> int:
        """The rare batch that holds more is padded to the most that any can hold, and so gets a graph of its own."""
        most = len(labels) * self.per_image
        if self.usual_batch and sum(map(len, labels)) <= self.usual_batch:
            return min(self.usual_batch, most)
        return most


def object_counts(split: Split) -> np.ndarray:
    """(images,) the boxes that each image trains on."""
    return np.diff(np.concatenate([[0], np.cumsum(~split.crowd)])[split.starts])


def _simulate(split: Split, steps: Sequence[Step], cropping: bool) -> np.ndarray:
    """The number of boxes in each of many samples."""
    counts = object_counts(split)
    rng = np.random.default_rng(0)

    def after(total: np.ndarray, steps: Sequence[Step], tiled: np.ndarray | bool = False) -> np.ndarray:
        for step in steps:
            applied = rng.random(_TRIALS) < step.prob
            if isinstance(step, Mosaic):
                joined = total + rng.choice(counts, (3, _TRIALS)).sum(axis=0)
                if step.mosaic9_prob:  # the window shows four ninths of the nine, but may favour the fuller ones
                    joined += (rng.random(_TRIALS) < step.mosaic9_prob) * rng.choice(counts, (2, _TRIALS)).sum(axis=0)
                total = np.where(applied, after(joined, step.post_transform, True), total)
                tiled = applied & (not any(isinstance(later, Perspective) for later in step.post_transform))
            elif isinstance(step, Perspective) and cropping:
                zoom = 1 + rng.uniform(-1, 1, _TRIALS) * step.scale
                seen = np.minimum(rng.uniform(*_SEEN_AT_FULL_SIZE, _TRIALS) / zoom**2, 1)
                total = np.where(applied & tiled, np.ceil(total * seen), total)
                tiled = tiled & ~applied
            elif isinstance(step, Mixup):
                total = total + applied * after(rng.choice(counts, _TRIALS), step.pre_transform)
            elif isinstance(step, CopyPaste) and split.has_polygons:
                total = total + np.round(total * step.prob)
            elif isinstance(step, PasteIn) and split.has_polygons:
                total = total + applied * rng.binomial(step.num_sample, PASTE_CHANCE, _TRIALS)
        return total

    return after(rng.choice(counts, _TRIALS), steps)


def _rounded_up(count: float) -> int:
    return max(math.ceil(count / 8), 1) * 8


def predict_capacity(
    split: Split, stages: Sequence[Sequence[Step]], batch: int, per_image: int | None = None
) -> BoxCapacity:
    """Unless `per_image` is given, it holds 999 samples in 1,000, even if no box were cropped away."""
    if per_image is None:
        likely = max(np.quantile(_simulate(split, steps, cropping=False), 0.999) for steps in stages)
        per_image = _rounded_up(max(likely, object_counts(split).max()))
    seen = [_simulate(split, steps, cropping=True) for steps in stages]
    usual = max(batch * each.mean() + _DEVIATIONS * math.sqrt(batch) * each.std() for each in seen)
    return BoxCapacity(per_image, _rounded_up(max(usual, per_image)))
