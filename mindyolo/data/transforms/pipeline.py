"""Runs a list of steps."""

import itertools
from collections.abc import Sequence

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
from mindyolo.data.image_cache import DecodedImages
from mindyolo.data.transforms import color, copy_paste, geometry
from mindyolo.data.transforms.mosaic import Canvas, Tile, flat
from mindyolo.data.transforms.plugin import Transforms, run_registered
from mindyolo.data.transforms.sample import Sample, Shape, fitted, join, labelled, letterbox

PASTE_CHANCE = 2 / 15  # for each of pastein's num_sample, so that the recipes try about four objects


Pick = tuple[int, int]  # an image, and the turn at which its rank trains on it


class Augmenter:
    """The making of one sample. Every random choice comes from `rng`."""

    def __init__(
        self,
        images: DecodedImages,
        shape: Shape,
        rng: np.random.Generator,
        partners: Sequence[Pick],
        transforms: Transforms,
    ) -> None:
        self.images = images
        self.shape = shape
        self.rng = rng
        self.transforms = transforms
        self._partners = (partners[number] for number in itertools.cycle(rng.permutation(len(partners)).tolist()))

    def sample(self, pick: Pick, steps: Sequence[Step]) -> Sample:
        """An image after `steps`, at exactly `shape`."""
        return letterbox(flat(self._apply(self._load(pick), steps)), self.shape)

    def _apply(self, picture: Sample | Canvas, steps: Sequence[Step]) -> Sample | Canvas:
        for step in steps:
            if isinstance(step, CopyPaste) or self.rng.random() < step.prob:
                picture = self._step(picture, step)
        return picture

    def _load(self, pick: Pick) -> Canvas:
        split = self.images.split
        height, width = fitted(split.sizes[pick[0]].tolist()[::-1], self.shape)
        return Canvas([Tile(labelled(self.images.get(*pick), split, pick[0]), width, height)], (height, width))

    def _step(self, picture: Sample | Canvas, step: Step) -> Sample | Canvas:
        """A collage stays one until a step needs its pixels."""
        split = self.images.split
        rng = self.rng
        match step:
            case Mosaic():
                nine = step.mosaic9_prob > 0 and rng.random() < step.mosaic9_prob
                parts = [Canvas.of(picture), *(self._load(next(self._partners)) for _ in range(8 if nine else 3))]
                whole = (geometry.mosaic9 if nine else geometry.mosaic)([p.as_tile() for p in parts], self.shape, rng)
                return self._apply(whole, step.post_transform)
            case Perspective():
                return geometry.perspective(Canvas.of(picture), step, self.shape, rng)
            case CopyPaste() if split.has_polygons and step.prob:
                return copy_paste.copy_paste(flat(picture), step, rng)
            case PasteIn() if split.has_polygons:
                for _ in range(rng.binomial(step.num_sample, PASTE_CHANCE)):
                    picture = copy_paste.paste_in(flat(picture), self._load(next(self._partners)).tiles[0].sample, rng)
            case Registered():
                return run_registered(flat(picture), step, self.transforms, len(split.names), rng)
            case Mixup():
                own = letterbox(flat(picture), self.shape)
                other = self.sample(next(self._partners), step.pre_transform)
                share = rng.beta(step.alpha, step.beta)
                return join(cv2.addWeighted(own.image, share, other.image, 1 - share, 0), [own, other])
            case LightEffects() | Hsv():
                sample = flat(picture)
                if isinstance(step, Hsv):
                    return sample.with_image(color.hsv(sample.image, step, rng))
                return sample.with_image(color.light_effects(sample.image, rng))
            case Flip():
                return geometry.flip(flat(picture), horizontal=step.func_name == "fliplr")
            case Letterbox():
                return letterbox(flat(picture), self.shape, step.color, step.scaleup)
        return picture  # the steps that describe the batch's format act when it is assembled
