"""Decides, once for a whole dataset, what the values after the first five of a YOLO row are.

The same numbers can be a polygon, or a box with keypoints, an angle, a confidence or a track number. Each split counts
the signs of each reading in a `Survey`, and `decide` weighs the sum of them.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mindyolo.data.datasets.formats.yolo import PIXEL_THRESHOLD, is_several_rows
from mindyolo.data.datasets.problems import Problem

_SAMPLE_ROWS = 200  # of each length in each split, whose geometry is examined
_MAX_KEYPOINT_VALUES = 420  # whole-body pose has 133 points
_USUAL_SHARE = 0.9  # keypoint rows all have one length; polygons seldom do
_MANY_ROWS = 20
_KEY = "--data.yolo_columns"


def _edges_cross(points: np.ndarray) -> bool:
    edges = np.roll(points, -1, axis=0) - points
    to_starts = points[None] - points[:, None]
    start_sides = edges[:, None, 0] * to_starts[..., 1] - edges[:, None, 1] * to_starts[..., 0]
    straddles = start_sides * np.roll(start_sides, -1, axis=1) < -1e-14
    return bool((straddles & straddles.T).any())


def _is_regular(points: np.ndarray) -> bool:
    """Whether the points are a rotated box, or five or more that always turn the same way."""
    if len(points) == 4:
        midpoints = [points[0] + points[a] - points[b] - points[c] for a, b, c in ((1, 2, 3), (2, 1, 3), (3, 1, 2))]
        return bool(np.abs(midpoints).max(axis=1).min() < 0.02 * np.ptp(points, axis=0).max())
    edges = np.roll(points, -1, axis=0) - points
    following = np.roll(edges, -1, axis=0)
    turns = edges[:, 0] * following[:, 1] - edges[:, 1] * following[:, 0]
    return len(points) > 4 and bool((turns > -1e-9).all() or (turns < 1e-9).all())


def _geometry_signs(values: Sequence[float]) -> Iterable[str]:
    """What a row's values, without its class, look like when they are drawn."""
    yield "examined"
    numbers = np.array(values).clip(-1e3, 1e3)
    points = numbers[: len(numbers) // 2 * 2].reshape(-1, 2)
    crosses = _edges_cross(points)
    if _is_regular(points) and (len(points) == 4 or not crosses):
        yield "regular"
    elif crosses:
        yield "crosses"
    centre = numbers[:2]
    size = numbers[2:4]
    if (size <= 0).any() or (abs(centre - 0.5) + size / 2 > 0.55).any():
        return
    yield "valid_box"
    if (abs(size - centre) > 0.75 * size).any():
        yield "far_second_point"
    for stride in (2, 3):
        count = (len(numbers) - 4) // stride
        if count and (len(numbers) - 4) % stride <= 1:  # a confidence may follow
            keypoints = numbers[4 : 4 + count * stride].reshape(count, stride)[:, :2]
            unlabelled = (keypoints <= 0).all(axis=1)
            in_box = (abs(keypoints - centre) <= 0.75 * size).all(axis=1)
            if (unlabelled | in_box).mean() >= 0.8:
                yield f"points_of_{stride}"


def _value_signs(values: Sequence[float]) -> Iterable[str]:
    yield "rows"
    extra = values[4:]
    if max(extra) <= 0 and extra[0] == extra[-1]:
        yield "blank"
    if len(extra) <= 2 and extra[-1].is_integer() and extra[-1] >= 0:
        yield "whole"
        if extra[-1] >= PIXEL_THRESHOLD > max(values[:-1]):
            yield "track"
    if len(extra) == 1 and not 0 <= extra[0] <= 1:
        yield "not_a_confidence"
    if len(extra) % 3 == 0 and set(extra[2::3]) <= {0, 1, 2}:
        yield "flags"
        if 2 in extra[2::3]:
            yield "visible"


class Survey:
    """The signs in the long rows of one split, by the number of values in a row."""

    def __init__(self) -> None:
        self._signs: dict[int, Counter[str]] = {}
        self._first: dict[int, tuple[str, int, float]] = {}
        self._samples: dict[int, list[Sequence[float]]] = {}

    def add(self, numbers: Sequence[float], file: str, line: int) -> None:
        length = len(numbers)
        if is_several_rows(numbers) or not math.isfinite(sum(numbers)):
            return
        if length not in self._signs:
            self._signs[length] = Counter()
            self._first[length] = (file, line, numbers[-1])
            self._samples[length] = []
        signs = self._signs[length]
        for sign in _value_signs(numbers[1:]):
            signs[sign] += 1
        if 6 < length <= _MAX_KEYPOINT_VALUES and len(self._samples[length]) < _SAMPLE_ROWS:
            self._samples[length].append(numbers[1:])

    def result(self) -> list[dict[str, Any]]:
        """Plain values, for an index's metadata."""
        rows = sum(signs["rows"] for length, signs in self._signs.items() if length > 6)
        result = []
        for length, signs in self._signs.items():
            is_common = 4 * signs["rows"] >= rows
            samples = self._samples[length] if is_common else []
            geometry = Counter(itertools.chain.from_iterable(map(_geometry_signs, samples)))
            result.append({"length": length, "first": self._first[length], "signs": signs + geometry})
        return result


class _Reading(NamedTuple):
    is_box: bool
    """The first four values are a box. Otherwise all are a polygon."""
    kind: str = ""
    message: str = ""


def _ignored(what: str, is_box: bool = True) -> _Reading:
    return _Reading(is_box, "extra_columns", f"ignored: {what}.")


def _one_more_column(signs: Counter[str], example: float) -> _Reading:
    if signs["blank"] == signs["rows"] and not signs["not_a_confidence"]:
        return _ignored("the last column, which is always 0")
    meaning = "a confidence"
    if signs["not_a_confidence"]:
        meaning = "a track number" if signs["whole"] == signs["rows"] else "a measurement"
    message = (
        f"the last column (here {example:g}) may be {meaning}, or an angle that rotates the box. It is ignored. "
        f"Say which with {_KEY} ignore, {_KEY} degrees or {_KEY} radians."
    )
    return _Reading(True, "two_readings", message)


def _keypoints_or_polygon(length: int, stride: int, is_box: bool) -> _Reading:
    count = (length - 5) // stride
    noun = "keypoint" if count == 1 else "keypoints"
    message = (
        f"rows of {length} values may be a box with {count} {noun}, or a polygon with {(length - 1) // 2} points. "
        f"They are read as {'a box with keypoints' if is_box else 'a polygon'}. Say which with {_KEY} keypoints "
        f"(or `kpt_shape: [{count}, {stride}]` in data.yaml), or {_KEY} polygon."
    )
    return _Reading(is_box, "two_readings", message)


def _by_geometry(length: int, signs: Counter[str]) -> _Reading | None:
    """The reading of rows that all have one length; None if they are clearly polygons."""
    examined = signs["examined"]
    has_flags = signs["flags"] == signs["rows"]
    stride = 3 if has_flags or signs["points_of_3"] > signs["points_of_2"] else 2
    fitting = signs[f"points_of_{stride}"] / examined
    crossing = signs["crosses"] / examined
    if length == 7 and signs["whole"] == signs["rows"] and signs["valid_box"] == examined:
        message = (
            "rows of 7 values may be a box with a confidence and a track number, or a triangle. They are read as a "
            f"box. Say which with {_KEY} ignore or {_KEY} polygon."
        )
        return _Reading(True, "two_readings", message)
    if signs["regular"] == examined and not has_flags:
        return None
    has_a_sign = has_flags or signs["blank"] > 0 or crossing >= 0.3 or 2 * signs["far_second_point"] >= examined
    if fitting >= 0.8 and has_a_sign:
        return _keypoints_or_polygon(length, stride, is_box=True)
    never_crosses = examined >= _MANY_ROWS and length > 7 and not crossing
    has_valid_flags = has_flags and signs["valid_box"] == examined
    if (fitting >= 0.5 and not never_crosses) or crossing >= 0.5 or has_valid_flags:
        return _keypoints_or_polygon(length, stride, is_box=False)
    return None


def _long_rows(length: int, signs: Counter[str], is_usual: bool) -> _Reading:
    all_have_flags = signs["flags"] == signs["rows"]
    if all_have_flags and (signs["visible"] or length % 2 == 0 or signs["blank"]):  # no polygon can be so
        return _ignored("the keypoints after each box")
    if signs["visible"]:
        return _keypoints_or_polygon(length, 3, is_box=True)
    if signs["track"] and signs["whole"] == signs["rows"]:
        return _ignored("the last two columns, taken as a confidence and a track number")
    if is_usual and signs["examined"] and (reading := _by_geometry(length, signs)):
        return reading
    if length % 2 == 0:
        return _ignored("the last column, taken as a confidence or track number", is_box=False)
    return _Reading(is_box=False)


def are_clearly_polygons(surveys: Sequence[dict[str, Any]]) -> bool:
    """Whether the rows have so many lengths that no other split need be asked."""
    return len({survey["length"] for survey in surveys}) >= 10


def decide(surveys: Sequence[dict[str, Any]]) -> tuple[tuple[int, ...], list[Problem]]:
    """The lengths of the rows that are a box and more, and what to tell the user."""
    signs: dict[int, Counter[str]] = {}
    first: dict[int, tuple[str, int, float]] = {}
    for survey in surveys:
        signs.setdefault(survey["length"], Counter()).update(survey["signs"])
        first.setdefault(survey["length"], survey["first"])
    long_rows = sum(counts["rows"] for length, counts in signs.items() if length > 6)
    box_lengths = []
    problems: dict[str, Problem] = {}
    for length, counts in sorted(signs.items()):
        file, line, example = first[length]
        if length == 6:
            reading = _one_more_column(counts, example)
        else:
            reading = _long_rows(length, counts, counts["rows"] >= _USUAL_SHARE * long_rows)
        if reading.is_box and length > 6:
            box_lengths.append(length)
        if reading.kind:
            problems.setdefault(reading.message, Problem(reading.kind, reading.message, file, line))
    return tuple(box_lengths), list(problems.values())
