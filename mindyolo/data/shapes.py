"""The input shapes of rectangular batches. There are at most five, since each is compiled."""

import numpy as np


def square_shapes(count: int, size: int) -> np.ndarray:
    return np.full((count, 2), size)


def rectangular_shapes(sizes: np.ndarray, size: int, stride: int) -> np.ndarray:
    """(images, 2) height and width for images of `sizes` (width, height): square, or one of two wide or two tall."""
    sides = sizes[:, ::-1].astype(np.int64)
    scaled = np.maximum(sides * size // sides.max(axis=1, keepdims=True), 1)
    shapes = -(-scaled // stride) * stride
    for short_side in shapes.T:
        oblong = short_side < size
        if oblong.any():
            median = np.quantile(short_side[oblong], 0.5, method="lower")
            short_side[oblong] = np.where(short_side[oblong] <= median, median, short_side[oblong].max())
    return shapes
