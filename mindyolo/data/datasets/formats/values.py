"""Checks single values of a label file. `what` names the value in an error, as in "shape 3: `points`"."""

import math
import re
from collections.abc import Sequence
from typing import Any

from mindyolo.data.datasets.formats.class_names import clean_name
from mindyolo.data.datasets.problems import LabelError

MAX_COORDINATE = 1e9
_MAX_PATH_LENGTH = 4096
_COMMENT = re.compile(r"#(?!N/A|DIV/0!|REF!|VALUE!|NUM!|NAME\?).*")


def shown(value: Any) -> str:
    """A short description of any JSON value."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    return "missing" if value is None or value == "" else f"{value!r:.40}"


def number_or_nan(value: Any) -> float:
    """A number, or text with one. `1,234` could have a decimal comma or a thousands one, so it is nan."""
    if isinstance(value, str) and "," in value and not re.search(r",\d{3}$", value):
        value = value.replace(",", ".")
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def number(value: Any, what: str, line: int = 0) -> float:
    result = number_or_nan(value)
    if not abs(result) <= MAX_COORDINATE:
        raise LabelError(f"{what} is {shown(value)}, but must be a number such as 12.5.", line)
    return result


def image_size(width: Any, height: Any) -> tuple[float, float] | None:
    """A stated size; None if it is absent or invalid."""
    size = (number_or_nan(width), number_or_nan(height))
    return size if 0 < size[0] < math.inf and 0 < size[1] < math.inf else None


def class_name(value: Any, what: str, line: int = 0) -> str:
    name = clean_name(value) if isinstance(value, str | int | float) else ""
    if not name:
        raise LabelError(f"{what} is {shown(value)}. Name the class, or remove the object.", line)
    return name


def image_name(value: Any, what: str, line: int = 0) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= _MAX_PATH_LENGTH:
        raise LabelError(f"{what} is {shown(value)}, but must be the name of an image.", line)
    return value.strip()


def shape_type(value: Any, known: Sequence[str], what: str) -> str:
    kind = value.strip().lower() if isinstance(value, str) else ""
    if kind not in known:
        raise LabelError(f"{what} is {shown(value)}, but must be one of: {', '.join(known)}.")
    return kind


def without_comment(row: str) -> str:
    """A row of text up to its `#`. A spreadsheet's error, such as `#N/A`, is no comment."""
    return _COMMENT.sub("", row, count=1)


def as_list(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise LabelError(f"{what} is {shown(value)}, but must be a list. Save or export the file again.")
    return value


def as_mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise LabelError(f"{what} is {shown(value)}, but must be a mapping. Save or export the file again.")
    return value
