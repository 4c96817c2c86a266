"""Value types that several settings share, such as a list, a fraction or a duration."""

import json
import re
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def as_list(value: Any) -> Any:
    """Accept `0,1`, `0 1`, a single value or nothing where a list is expected."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return value
    return [value]


def _as_words(value: Any) -> Any:
    """Like `as_list`, but a string is not split: it may be a path with spaces."""
    return [value] if isinstance(value, str) else as_list(value)


def _as_text(value: Any) -> Any:
    return "" if value is None else value


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return json.dumps(value)
    return value or ""


def _parse_amount(text: str) -> int | float | None:
    try:
        if text.endswith("%"):
            return float(text[:-1]) / 100
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return None


def _as_amount(value: Any) -> Any:
    if isinstance(value, str):
        value = _parse_amount(value.strip())
    is_count = type(value) is int and value >= 0
    is_fraction = isinstance(value, float) and 0 <= value <= 1
    if not (is_count or is_fraction):
        raise ValueError("give a number of batches such as 50, or a fraction such as 10% or 0.1")
    return value


def _as_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(r"\d+(:\d+){2,3}", text):  # [days:]hours:minutes:seconds
        parts = reversed(text.split(":"))
        return sum(int(part) * unit for part, unit in zip(parts, _SECONDS_PER_UNIT.values(), strict=False))
    if re.fullmatch(r"(\d+(\.\d+)?\s*[dhms]\s*)+", text):  # 1h30m
        terms = re.findall(r"([\d.]+)\s*([dhms])", text)
        return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in terms)
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    raise ValueError("give a time such as 90s, 45m, 1h30m or 12:00:00")


def count_of(amount: int | float, total: int) -> int:
    """Turn an `Amount` into a count of at most `total`. A fraction above zero gives at least one."""
    if isinstance(amount, int):
        return min(amount, total)
    count = int(amount * total + 1e-9)
    if amount > 0:
        count = max(count, 1)
    return min(count, total)


def any_case(literal: Any) -> BeforeValidator:
    """Accept the choices of a `Literal` type in any letter case. YAML's null is read as "none"."""
    by_lower_case = {choice.lower(): choice for choice in get_args(literal)}
    return BeforeValidator(lambda value: by_lower_case.get(str(value).lower(), value))


Share = Annotated[float, Field(ge=0, le=1)]
"""A fraction or probability."""
Momentum = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, BeforeValidator(_as_text)]
Json = Annotated[str, BeforeValidator(_as_json)]
Words = Annotated[list[str], BeforeValidator(_as_words)]
Indices = Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(as_list)]
Counts = Annotated[list[Annotated[int, Field(gt=0)]], BeforeValidator(as_list)]
Amount = Annotated[int | float, BeforeValidator(_as_amount)]
"""An int is a number of batches. A float is a fraction of them."""
Seconds = Annotated[float, BeforeValidator(_as_seconds), Field(gt=0)]
