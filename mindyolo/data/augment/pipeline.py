"""Runs a list of steps, and predicts how many boxes they can put into one sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from mindyolo.config.transforms import CopyPaste, Flip, Hsv, Letterbox, LightEffects, Mixup, Mosaic, Perspective, Step
from mindyolo.data.augment import colour, geometry
from mindyolo.data.augment.sample import Sample, Shape, join, letterbox, load
from mindyolo.data.dataset import Split


@dataclass(frozen=True)
class Draw:
    """The making of one sample. Every random choice comes from `rng`."""

    split: Split
    shape: Shape
    rng: np.random.Generator

    def sample(self, index: int, steps: Sequence[Step]) -> Sample:
        """Image `index` after `steps`, at exactly `shape`."""
        return letterbox(self.apply(self._load(index), steps), self.shape)

    def apply(self, sample: Sample, steps: Sequence[Step]) -> Sample:
        for step in steps:
            if isinstance(step, CopyPaste) or self.rng.random() < step.prob:
                sample = self._step(sample, step)
        return sample

    def _load(self, index: int) -> Sample:
        return load(self.split, index, self.shape, training=True)

    def _partner(self) -> int:
        return int(self.rng.integers(len(self.split)))

    def _step(self, sample: Sample, step: Step) -> Sample:
        match step:
            case Mosaic():
                tiles = [sample, *(self._load(self._partner()) for _ in range(3))]
                return self.apply(geometry.mosaic(tiles, self.shape, self.rng), step.post_transform)
            case CopyPaste():
                return geometry.copy_paste(sample, step, self.rng)
            case Perspective():
                return geometry.perspective(sample, step, self.shape, self.rng)
            case Mixup():
                own, other = letterbox(sample, self.shape), self.sample(self._partner(), step.pre_transform)
                share = self.rng.beta(step.alpha, step.beta)
                return join(cv2.addWeighted(own.image, share, other.image, 1 - share, 0), [own, other])
            case LightEffects():
                return sample.with_image(colour.light_effects(sample.image, self.rng))
            case Hsv():
                return sample.with_image(colour.hsv(sample.image, step, self.rng))
            case Flip():
                return geometry.flip(sample, horizontal=step.func_name == "fliplr")
            case Letterbox():
                return letterbox(sample, self.shape, step.color, step.scaleup)
        return sample  # the steps that describe the batch's format act when it is assembled


def object_counts(split: Split) -> np.ndarray:
    """(images,) the boxes that each image trains on."""
    return np.diff(np.concatenate([[0], np.cumsum(~split.crowd)])[split.starts])


def box_capacity(split: Split, stages: Sequence[Sequence[Step]]) -> int:
    """Room for the fullest image, and for 999 in 1,000 augmented samples even if no box were cropped away."""
    counts, rng, trials = object_counts(split), np.random.default_rng(0), 20_000

    def after(total: np.ndarray, steps: Sequence[Step]) -> np.ndarray:
        for step in steps:
            applied = rng.random(trials) < step.prob
            if isinstance(step, Mosaic):
                tiled = total + rng.choice(counts, (3, trials)).sum(axis=0)
                total = np.where(applied, after(tiled, step.post_transform), total)
            elif isinstance(step, Mixup):
                total = total + applied * after(rng.choice(counts, trials), step.pre_transform)
            elif isinstance(step, CopyPaste) and split.has_polygons:
                total = total + np.round(total * step.prob)
        return total

    likely = max(np.quantile(after(rng.choice(counts, trials), steps), 0.999) for steps in stages)
    return int(-(-max(likely, counts.max(), 1) // 8) * 8)
