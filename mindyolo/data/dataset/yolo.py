"""YOLO text: a line for each object, with its class and then a box or a polygon in shares of the image."""

import math
import re
from typing import NamedTuple

from mindyolo.data.dataset.names import MAX_CLASSES
from mindyolo.data.dataset.problems import LabelError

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
    return len(values) % 3 == 1 and set(flags) <= {0, 1, 2} and (2 in flags or len(values) % 2 == 1)


def _row(numbers: list[float], line: int, keypoints: bool) -> YoloRow:
    if len(numbers) < 5:
        raise LabelError(f"the row has {len(numbers)} values, not 5. {_FORM}", line)
    if not math.isfinite(sum(numbers)):
        raise LabelError("the row has a value that is not finite (nan or inf). Remove or mend it.", line)
    number, values = numbers[0], numbers[1:]
    if not number.is_integer() or not 0 <= number < MAX_CLASSES:
        raise LabelError(f"the class is {number:g}, but must be a whole number from 0.", line, "bad_class")
    ignored = ""
    if len(values) > 5 and (keypoints or _has_keypoints(values)):
        values, ignored = values[:4], "the keypoints after each box"
    elif len(numbers) % 10 == 0 and all(value.is_integer() for value in numbers[::5]):
        raise LabelError("this looks like two rows or more on one line. Give each object a line.", line)
    elif len(values) % 2:
        values, ignored = values[:-1], "the last column, taken as a confidence or track number"
    if max(values) >= PIXEL_THRESHOLD or min(values) <= -PIXEL_THRESHOLD:
        raise LabelError(
            f"{max(values, key=abs):g} looks like pixels, but YOLO coordinates run from 0 to 1. "
            "Divide x and width by the image's width, and y and height by its height.",
            line,
        )
    if len(values) == 4:
        x, y, width, height = values
        return YoloRow(line, int(number), (x - width / 2, y - height / 2, x + width / 2, y + height / 2), (), ignored)
    xs, ys = values[::2], values[1::2]
    return YoloRow(line, int(number), (min(xs), min(ys), max(xs), max(ys)), (values,), ignored)


def parse_yolo(text: str, keypoints: bool) -> list[YoloRow]:
    """The rows of a label file. `keypoints` says that long rows are boxes with keypoints, and not polygons."""
    rows = []
    for line, content in enumerate(text.split("\n"), 1):
        try:
            numbers = list(map(float, content.split()))
        except ValueError:
            numbers = _loose_numbers(content.partition("#")[0], line)
        if numbers:
            rows.append(_row(numbers, line, keypoints))
    return rows
