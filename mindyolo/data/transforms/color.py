"""Steps that change colours alone. Images are (height, width, 3) uint8 BGR."""

import math

import cv2
import numpy as np

from mindyolo.config.transforms import Hsv

_EFFECT_CHANCE = 0.01
_TO_GREY = np.full((3, 3), 1 / 3)
_TO_COLOUR = np.eye(3) - _TO_GREY
_QUARTER_TURN = np.array([(0, 1, -1), (-1, 0, 1), (1, -1, 0)]) / math.sqrt(3)  # about the grey axis, from red to green


def hsv(image: np.ndarray, step: Hsv, rng: np.random.Generator) -> np.ndarray:
    """Turn the hue, and multiply saturation and value by random gains. All three are linear, so they take one pass."""
    hue, saturation, value = rng.uniform(-1, 1, 3).tolist()
    angle = hue * step.hgain * math.pi
    colour = (math.cos(angle) * _TO_COLOUR + math.sin(angle) * _QUARTER_TURN) * (1 + saturation * step.sgain)
    return cv2.transform(image, (_TO_GREY + colour) * (1 + value * step.vgain))


def blur(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    side = int(rng.choice((3, 5, 7)))
    return cv2.blur(image, (side, side))


def median_blur(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Over 3, 5 or 7 pixels. The last is 5 and then 3, since OpenCV is many times slower above 5."""
    for side in ((3,), (5,), (5, 3))[rng.integers(3)]:
        image = cv2.medianBlur(image, side)
    return image


def grey(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)


def local_contrast(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """CLAHE on the lightness."""
    lightness, *colour = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb))
    lightness = cv2.createCLAHE(clipLimit=rng.uniform(1, 4), tileGridSize=(8, 8)).apply(lightness)
    return cv2.cvtColor(cv2.merge([lightness, *colour]), cv2.COLOR_YCrCb2BGR)


def light_effects(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    for effect in (blur, median_blur, grey, local_contrast):
        if rng.random() < _EFFECT_CHANCE:
            image = effect(image, rng)
    return image
