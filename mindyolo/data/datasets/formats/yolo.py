"""YOLO text: a line for each object, with its class and then a box or a polygon in shares of the image."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from mindyolo.data.datasets.formats.class_names import MAX_CLASSES
from mindyolo.data.datasets.problems import LabelError

PIXEL_THRESHOLD = 2.0  # a box that merely crosses the edge stays well under this

_FORM = "A row is `class x_centre y_centre width height`, or the class and then the x y pairs of a polygon."


class YoloRow(NamedTuple):
    line: int
    number: int
    box: tuple[float, float, float, float]
    """xyxy, 0 to 1."""
    outlines: tuple[list[float], ...]
    ignored: str
    """What the row has besides."""


def _loose_numbers(text: str, line: int) -> list[float]:
    """Read a row that has commas or semicolons between its values, or decimal commas."""
    fields = text.replace(";", " ").replace("\u2212", "-").split()
    if len(fields) >= 5 and all(re.fullmatch(r"[^,]+(,[^,]+)?", field) for field in fields) and "." not in text:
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
            raise LabelError(f"{field[:40]!r} is not a number. {_FORM}", line) from None
    return numbers


def _has_keypoints(values: list[float]) -> bool:
    """Whether x, y, visibility triples follow the box. A polygon on the image's edge has 0 and 1 too, but no 2."""
    flags = values[6::3]
    telling = 2 in flags or len(values) % 2 == 1 or not any(values[4:])
    return len(values) % 3 == 1 and set(flags) <= {0, 1, 2} and telling


def _is_tracked(values: list[float]) -> bool:
    """Whether a confidence and a track number follow the box. Track 1 alone could be the end of a triangle."""
    return len(values) == 6 and values[5].is_integer() and values[5] >= PIXEL_THRESHOLD > max(values[:5])


def _tails(rows: Iterable[list[float]], keypoints: bool) -> dict[int, str]:
    """For each length of row that is a box and more, what the rest is. One telling row speaks for all of its length."""
    tails = {}
    for numbers in rows:
        if len(numbers) > 6 and (keypoints or _has_keypoints(numbers[1:])):
            tails[len(numbers)] = "the keypoints after each box"
        elif len(numbers) > 6 and _is_tracked(numbers[1:]):
            tails[len(numbers)] = "the last two columns, taken as a confidence and a track number"
    return tails


def _row(numbers: list[float], line: int, ignored: str) -> YoloRow:
    if len(numbers) < 5:
        raise LabelError(f"the row has {len(numbers)} values, not 5. {_FORM}", line)
    if not math.isfinite(sum(numbers)):
        raise LabelError("the row has a value that is not finite (nan or inf). Remove or mend it.", line)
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
        return YoloRow(line, int(number), (x - width / 2, y - height / 2, x + width / 2, y + height / 2), (), ignored)
    xs = values[::2]
    ys = values[1::2]
    return YoloRow(line, int(number), (min(xs), min(ys), max(xs), max(ys)), (values,), ignored)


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
    tails = _tails(rows.values(), keypoints)
    return [_row(numbers, line, tails.get(len(numbers), "")) for line, numbers in rows.items()]
