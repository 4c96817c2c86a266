"""Cuts a large image into overlapping tiles."""

import math

import numpy as np

Window = tuple[int, int, int, int]  # left, top, right, bottom in pixels


def windows(width: int, height: int, side: int, overlap: float) -> list[Window]:
    """The whole image, for large objects; then, if it is larger than a tile, evenly spread tiles."""

    def starts(length: int) -> list[int]:
        last = max(length - side, 0)
        step = max(int(side * (1 - overlap)), 1)
        return [round(start) for start in np.linspace(0, last, math.ceil(last / step) + 1)]

    whole = (0, 0, width, height)
    if max(width, height) <= side:
        return [whole]
    tiles = [(x, y, min(x + side, width), min(y + side, height)) for y in starts(height) for x in starts(width)]
    return [whole, *tiles]
