"""YOLO text: a line for each object, with its class and then a box or a polygon in coordinates from 0 to 1."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from mindyolo.data.datasets.formats.class_names import MAX_CLASSES
from mindyolo.data.datasets.problems import LabelError

PIXEL_THRESHOLD = 2.0  # a box that merely crosses the edge stays well under this

_ROW_FORMAT = "A row is `class x_centre y_centre width height`, or the class and then the x y pairs of a polygon."


class YoloRow(NamedTuple):
    line: int
    number: int
    box: tuple[float, float, float, float]
    """xyxy, 0 to 1."""
    polygons: tuple[list[float], ...]
    ignored: str
    """A description of the row's extra columns, if it has any."""


def _loose_numbers(text: str, line: int) -> list[float]:
    """Read a row that has commas or semicolons between its values, or decimal commas."""
    fields = text.replace(";", " ").replace("\u2212", "-").split()
    at_most_one_comma_each = all(re.fullmatch(r"[^,]+(,[^,]+)?", field) for field in fields)
    if len(fields) >= 5 and at_most_one_comma_each and "." not in text:
        fields = [field.replace(",", ".") for field in fields]
    else:
        fields = " ".join(fields).replace(",", " ").split()
    numbers = []
    for position, field in enumerate(fields):
        try:
            numbers.append(float(field))
        except ValueError:
            if position == 8 or field.startswith(("imagesource:", "gsd:")):
                message = "this is DOTA text (four corners, then a name), which is not supported. Export YOLO boxes."
                raise LabelError(message, line) from None
            raise LabelError(f"{field[:40]!r} is not a number. {_ROW_FORMAT}", line) from None
    return numbers


def _has_keypoints(values: list[float]) -> bool:
    """Whether x, y, visibility triples follow the box. A polygon on the image's edge has 0 and 1 too, but no 2."""
    visibilities = values[6::3]
    cannot_be_polygon = 2 in visibilities or len(values) % 2 == 1 or not any(values[4:])
    return len(values) % 3 == 1 and set(visibilities) <= {0, 1, 2} and cannot_be_polygon


def _is_tracked(values: list[float]) -> bool:
    """Whether a confidence and a track number follow the box. Track 1 alone could be the end of a triangle."""
    return len(values) == 6 and values[5].is_integer() and values[5] >= PIXEL_THRESHOLD > max(values[:5])


def _extra_columns(rows: Iterable[list[float]], keypoints: bool) -> dict[int, str]:
    """For each row length that is a box and more, what the rest is. One clear row decides for all of its length."""
    extras = {}
    for numbers in rows:
        if len(numbers) > 6 and (keypoints or _has_keypoints(numbers[1:])):
            extras[len(numbers)] = "the keypoints after each box"
        elif len(numbers) > 6 and _is_tracked(numbers[1:]):
            extras[len(numbers)] = "the last two columns, taken as a confidence and a track number"
    return extras


def _row(numbers: list[float], line: int, ignored: str) -> YoloRow:
    if len(numbers) < 5:
        raise LabelError(f"the row has {len(numbers)} values, not 5. {_ROW_FORMAT}", line)
    if not math.isfinite(sum(numbers)):
        raise LabelError("the row has a value that is not finite (nan or inf). Remove or fix it.", line)
    number = numbers[0]
    values = numbers[1:]
    if not number.is_integer() or not 0 <= number < MAX_CLASSES:
        raise LabelError(f"the class is {number:g}, but must be a whole number from 0.", line, "bad_class")
    if ignored:
        values = values[:4]
    elif len(numbers) % 10 == 0 and all(value.is_integer() for value in numbers[::5]):
        raise LabelError("this looks like two rows or more on one line. Give each object a line.", line)
    elif len(values) % 2:
        values = values[:-1]
        ignored = "the last column, taken as a confidence or track number"
    if max(values) >= PIXEL_THRESHOLD or min(values) <= -PIXEL_THRESHOLD:
        raise LabelError(
            f"{max(values, key=abs):g} looks like pixels, but YOLO coordinates run from 0 to 1. "
            "Divide x and width by the image's width, and y and height by its height.",
            line,
        )
    if len(values) == 4:
        x, y, width, height = values
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return YoloRow(line, int(number), box, (), ignored)
    xs = values[::2]
    ys = values[1::2]
    box = (min(xs), min(ys), max(xs), max(ys))
    return YoloRow(line, int(number), box, (values,), ignored)


def parse_yolo(text: str, keypoints: bool) -> list[YoloRow]:
    """The rows of a label file. `keypoints` says that long rows are boxes with keypoints, and not polygons."""
    rows = {}
    for line, content in enumerate(text.split("\n"), 1):
        try:
            numbers = list(map(float, content.split()))
        except ValueError:
            numbers = _loose_numbers(content.partition("#")[0], line)
        if numbers:
            rows[line] = numbers
    extras = _extra_columns(rows.values(), keypoints)
    return [_row(numbers, line, extras.get(len(numbers), "")) for line, numbers in rows.items()]
