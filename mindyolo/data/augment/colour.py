"""Steps that change colours alone. Images are (height, width, 3) uint8 BGR."""

import cv2
import numpy as np

from mindyolo.config.transforms import Hsv

_EFFECT_CHANCE = 0.01


def hsv(image: np.ndarray, step: Hsv, rng: np.random.Generator) -> np.ndarray:
    """Multiply hue, saturation and value by random gains."""
    gains = 1 + rng.uniform(-1, 1, 3) * (step.hgain, step.sgain, step.vgain)
    levels = np.arange(256)[:, None] * gains
    levels[:, 0] %= 180  # OpenCV's hue circle
    table = np.minimum(levels, 255).astype(np.uint8)[None]
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table), cv2.COLOR_HSV2BGR)


def blur(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    side = int(rng.choice((3, 5, 7)))
    return cv2.blur(image, (side, side))


def median_blur(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return cv2.medianBlur(image, int(rng.choice((3, 5, 7))))


def grey(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)


def local_contrast(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """CLAHE on the lightness."""
    lightness, *colour = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2LAB))
    lightness = cv2.createCLAHE(clipLimit=rng.uniform(1, 4), tileGridSize=(8, 8)).apply(lightness)
    return cv2.cvtColor(cv2.merge([lightness, *colour]), cv2.COLOR_LAB2BGR)


def light_effects(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    for effect in (blur, median_blur, grey, local_contrast):
        if rng.random() < _EFFECT_CHANCE:
            image = effect(image, rng)
    return image
