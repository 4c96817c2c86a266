"""KITTI text: a file for each image, and a row for each object.

A row has the class, truncation, occlusion and viewing angle, the box's left, top, right and bottom in pixels, and then
the 3D box, which is not used.
"""

import itertools
import math
from collections.abc import Iterator

from mindyolo.data.datasets.formats import values
from mindyolo.data.datasets.formats.labels import ImageLabels, Label, LabelFile, Shape
from mindyolo.data.datasets.problems import LabelError
from mindyolo.data.datasets.sources import ReadOptions

_NUMBERS_IN_A_ROW = (7, 14, 15)  # without the 3D box, with it, and with a score
_CORNERS = ("left", "top", "right", "bottom")
_IGNORE = "dontcare"


def _is_number(field: str) -> bool:
    return not math.isnan(values.number_or_nan(field.replace(",", ".")))


def _name_length(fields: list[str]) -> int:
    """How many fields the class takes, since tools write a name with spaces as it is."""
    words = next((position for position in range(1, len(fields)) if _is_number(fields[position])), len(fields))
    # In `part 2 0.00 0 ...`, the 2 is no truncation: the occlusion after that is written as a whole number.
    is_whole = [field.lstrip("-").isdigit() for field in fields[words : words + 3]]
    ends_in_a_number = len(fields) - words > 14 and is_whole == [True, False, True]
    return words + 1 if ends_in_a_number else words


def _rows(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """The line number, class and other fields of each row."""
    for line, content in enumerate(text.split("\n"), 1):
        fields = content.replace(";", " ").split()
        if fields and values.without_comment(fields[0]):
            words = _name_length(fields)
            yield line, " ".join(fields[:words]), [field.replace(",", ".") for field in fields[words:]]


def recognise(text: str) -> bool:
    return any(_is_a_row(name, fields) for _, name, fields in itertools.islice(_rows(text), 5))


def _is_a_row(name: str, fields: list[str]) -> bool:
    if len(fields) not in _NUMBERS_IN_A_ROW or not all(map(_is_number, fields)):
        return False
    truncation, occlusion, _, left, top, right, bottom = map(float, fields[:7])
    if not _is_number(name):
        return abs(truncation) <= 2 and abs(occlusion) <= 3
    in_pixels = right > max(left, 2) and bottom > max(top, 2)  # which a YOLO row is not
    return len(fields) > 7 and abs(truncation) <= 1 and occlusion in (-1, 0, 1, 2, 3) and in_pixels


def parse(text: str, options: ReadOptions) -> LabelFile:
    labels = []
    for line, name, fields in _rows(text):
        if len(fields) not in _NUMBERS_IN_A_ROW:
            message = f"the row has {len(fields)} values after its class, but a KITTI row has 14. Fix or remove it."
            raise LabelError(message, line)
        written = zip(fields[3:7], _CORNERS, strict=True)
        left, top, right, bottom = (values.number(field, f"the box's {side}", line) for field, side in written)
        name = "" if name.lower() == _IGNORE else values.class_name(name, "the class", line)
        labels.append(Label(name, Shape((left, top, right, bottom)), line))
    return LabelFile([ImageLabels(labels=labels)])
