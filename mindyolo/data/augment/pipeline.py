"""Runs a list of steps, and predicts how many boxes they can put into one sample."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from mindyolo.config.transforms import (
    CopyPaste,
    Flip,
    Hsv,
    Letterbox,
    LightEffects,
    Mixup,
    Mosaic,
    PasteIn,
    Perspective,
    Registered,
    Step,
)
from mindyolo.data.augment import colour, geometry, pasting
from mindyolo.data.augment.registered import Transforms, run_registered
from mindyolo.data.augment.sample import Sample, Shape, join, letterbox, load
from mindyolo.data.dataset import Split

_PASTE_CHANCE = 2 / 15  # for each of pastein's num_sample, so that the recipes try about four objects


@dataclass(frozen=True)
class Draw:
    """The making of one sample. Every random choice comes from `rng`."""

    split: Split
    shape: Shape
    rng: np.random.Generator
    transforms: Transforms = field(default_factory=Transforms)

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
                nine = step.mosaic9_prob > 0 and self.rng.random() < step.mosaic9_prob
                tiles = [sample, *(self._load(self._partner()) for _ in range(8 if nine else 3))]
                whole = (geometry.mosaic9 if nine else geometry.mosaic)(tiles, self.shape, self.rng)
                return self.apply(whole, step.post_transform)
            case CopyPaste():
                return pasting.copy_paste(sample, step, self.rng)
            case PasteIn() if self.split.has_polygons:
                for _ in range(self.rng.binomial(step.num_sample, _PASTE_CHANCE)):
                    sample = pasting.paste_in(sample, self._load(self._partner()), self.rng)
            case Registered():
                return run_registered(sample, step, self.transforms, len(self.split.names), self.rng)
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
                if step.mosaic9_prob:  # the window shows four ninths of the nine, but may favour the fuller ones
                    tiled = tiled + (rng.random(trials) < step.mosaic9_prob) * rng.choice(counts, (2, trials)).sum(0)
                total = np.where(applied, after(tiled, step.post_transform), total)
            elif isinstance(step, Mixup):
                total = total + applied * after(rng.choice(counts, trials), step.pre_transform)
            elif isinstance(step, CopyPaste) and split.has_polygons:
                total = total + np.round(total * step.prob)
            elif isinstance(step, PasteIn) and split.has_polygons:
                total = total + applied * rng.binomial(step.num_sample, _PASTE_CHANCE, trials)
        return total

    likely = max(np.quantile(after(rng.choice(counts, trials), steps), 0.999) for steps in stages)
    return int(-(-max(likely, counts.max(), 1) // 8) * 8)
