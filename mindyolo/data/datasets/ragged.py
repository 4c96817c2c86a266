"""Lists of lists as two flat arrays: item i owns values[starts[i]:starts[i + 1]]."""

import os
from collections.abc import Sequence

import numpy as np


def starts_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """(n + 1,) int64 starts for n items of these lengths."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def owners_of(starts: np.ndarray) -> np.ndarray:
    """For each value, the item that owns it."""
    return np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))


def select(starts: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts of the chosen items alone, and the positions of their values."""
    lengths = starts[items + 1] - starts[items]
    new_starts = starts_of(lengths)
    positions = np.repeat(starts[items] - new_starts[:-1], lengths)
    positions += np.arange(len(positions))
    return new_starts, positions


def select_polygons(arrays: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    """The `outline_starts`, `point_starts` and `points` of the chosen box rows."""
    outline_starts, polygons = select(arrays["outline_starts"], rows)
    point_starts, points = select(arrays["point_starts"], polygons)
    return {"outline_starts": outline_starts, "point_starts": point_starts, "points": arrays["points"][points]}


def pack_texts(name: str, texts: Sequence[str]) -> dict[str, np.ndarray]:
    """The arrays `name` and `name`_starts, for `text_at`."""
    encoded = [os.fsencode(text) for text in texts]
    values = np.frombuffer(b"".join(encoded), np.uint8)
    starts = starts_of([len(text) for text in encoded])
    return {name: values, f"{name}_starts": starts}


def text_at(arrays: dict[str, np.ndarray], name: str, item: int) -> str:
    starts = arrays[f"{name}_starts"]
    item = range(len(starts) - 1)[item]  # checks the bounds, and allows a negative index
    return os.fsdecode(arrays[name][starts[item] : starts[item + 1]].tobytes())
