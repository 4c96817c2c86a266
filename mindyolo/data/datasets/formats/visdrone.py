"""VisDrone-DET text: a file for each image, and a row of `_COLUMNS`, in pixels, for each object."""

import itertools
import re
from collections.abc import Iterator

from mindyolo.data.datasets.formats import values
from mindyolo.data.datasets.formats.labels import ImageLabels, Label, LabelFile, Shape
from mindyolo.data.datasets.problems import LabelError
from mindyolo.data.datasets.sources import ReadOptions

NAMES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_BY_CATEGORY = ("", *NAMES, "")  # 0 is an ignored region and 11 is "others". Neither is scored.
_COLUMNS = ("left", "top", "width", "height", "score", "category", "truncation", "occlusion")


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    for line, content in enumerate(text.split("\n"), 1):
        if ";" in content or "\t" in content.strip():
            content = re.sub(r"(?<=\d),(?=\d)", ".", content)
        fields = re.findall(r'[^\s,;"]+', values.without_comment(content))  # some published rows end in a comma
        if fields:
            yield line, fields


def recognise(text: str) -> bool:
    return any(_is_a_row(fields) for _, fields in itertools.islice(_rows(text), 5))


def _is_a_row(fields: list[str]) -> bool:
    if len(fields) != len(_COLUMNS):
        return False
    _, _, width, height, score, category, truncation, occlusion = map(values.number_or_nan, fields)
    has_flags = score in (0, 1) and {truncation, occlusion} <= {-1, 0, 1, 2}
    return has_flags and category in range(len(_BY_CATEGORY)) and max(width, height) >= 2


def parse(text: str, options: ReadOptions) -> LabelFile:
    labels = []
    for line, fields in _rows(text):
        if len(fields) != len(_COLUMNS):
            raise LabelError(f"the row has {len(fields)} values, but a VisDrone row is {','.join(_COLUMNS)}.", line)
        written = zip(fields[:6], _COLUMNS, strict=False)
        left, top, width, height, score, category = (values.number(text, f"the {name}", line) for text, name in written)
        if category not in range(len(_BY_CATEGORY)):
            raise LabelError(f"the category is {category:g}, but VisDrone's run from 0 to 11.", line, "bad_class")
        shape = Shape((left, top, left + width, top + height))
        labels.append(Label(_BY_CATEGORY[int(category)], shape, line, crowd=score == 0))
    return LabelFile([ImageLabels(labels=labels)], NAMES)
