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
from mindyolo.data.augment import colour, geometry, pasting
from mindyolo.data.augment.collage import Collage, Tile, flat
from mindyolo.data.augment.registered import Transforms, run_registered
from mindyolo.data.augment.sample import Sample, Shape, fitted, join, labelled, letterbox
from mindyolo.data.decoded import DecodedImages

PASTE_CHANCE = 2 / 15  # for each of pastein's num_sample, so that the recipes try about four objects


Pick = tuple[int, int]  # an image, and the turn at which its rank trains on it


class Draw:
    """The making of one sample. Every random choice comes from `rng`."""

    def __init__(
        self,
        images: DecodedImages,
        shape: Shape,
        rng: np.random.Generator,
        partners: Sequence[Pick],
        transforms: Transforms,
    ) -> None:
        self.images, self.shape, self.rng, self.transforms = images, shape, rng, transforms
        self._partners = (partners[number] for number in itertools.cycle(rng.permutation(len(partners)).tolist()))

    def sample(self, pick: Pick, steps: Sequence[Step]) -> Sample:
        """An image after `steps`, at exactly `shape`."""
        return letterbox(flat(self._apply(self._load(pick), steps)), self.shape)

    def _apply(self, picture: Sample | Collage, steps: Sequence[Step]) -> Sample | Collage:
        for step in steps:
            if isinstance(step, CopyPaste) or self.rng.random() < step.prob:
                picture = self._step(picture, step)
        return picture

    def _load(self, pick: Pick) -> Collage:
        split = self.images.split
        height, width = fitted(split.sizes[pick[0]].tolist()[::-1], self.shape)
        return Collage([Tile(labelled(self.images.get(*pick), split, pick[0]), width, height)], (height, width))

    def _step(self, picture: Sample | Collage, step: Step) -> Sample | Collage:
        """A collage stays one until a step needs its pixels."""
        split, rng = self.images.split, self.rng
        match step:
            case Mosaic():
                nine = step.mosaic9_prob > 0 and rng.random() < step.mosaic9_prob
                parts = [Collage.of(picture), *(self._load(next(self._partners)) for _ in range(8 if nine else 3))]
                whole = (geometry.mosaic9 if nine else geometry.mosaic)([p.as_tile() for p in parts], self.shape, rng)
                return self._apply(whole, step.post_transform)
            case Perspective():
                return geometry.perspective(Collage.of(picture), step, self.shape, rng)
            case CopyPaste() if split.has_polygons and step.prob:
                return pasting.copy_paste(flat(picture), step, rng)
            case PasteIn() if split.has_polygons:
                for _ in range(rng.binomial(step.num_sample, PASTE_CHANCE)):
                    picture = pasting.paste_in(flat(picture), self._load(next(self._partners)).tiles[0].sample, rng)
            case Registered():
                return run_registered(flat(picture), step, self.transforms, len(split.names), rng)
            case Mixup():
                own, other = letterbox(flat(picture), self.shape), self.sample(next(self._partners), step.pre_transform)
                share = rng.beta(step.alpha, step.beta)
                return join(cv2.addWeighted(own.image, share, other.image, 1 - share, 0), [own, other])
            case LightEffects() | Hsv():
                sample = flat(picture)
                if isinstance(step, Hsv):
                    return sample.with_image(colour.hsv(sample.image, step, rng))
                return sample.with_image(colour.light_effects(sample.image, rng))
            case Flip():
                return geometry.flip(flat(picture), horizontal=step.func_name == "fliplr")
            case Letterbox():
                return letterbox(flat(picture), self.shape, step.color, step.scaleup)
        return picture  # the steps that describe the batch's format act when it is assembled
