"""Value types that several settings share."""

import json
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def as_list(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _as_amount(value: Any) -> Any:
    if isinstance(value, str):
        text = value.strip()
        try:
            value = float(text[:-1]) / 100 if text.endswith("%") else int(text) if text.isdigit() else float(text)
        except ValueError:
            value = -1
    is_count = type(value) is int and value >= 0
    if not (is_count or (isinstance(value, float) and 0 <= value <= 1)):
        raise ValueError("give a count of batches such as 50, or a share such as 10% or 0.1")
    return value


def _as_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(r"\d+(:\d+){2,3}", text):
        return sum(int(part) * unit for part, unit in zip(text.split(":")[::-1], (1, 60, 3600, 86400), strict=False))
    if re.fullmatch(r"(\d+(\.\d+)?\s*[dhms]\s*)+", text):
        units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
        return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)\s*([dhms])", text))
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    raise ValueError("give a time such as 90s, 45m, 1h30m or 12:00:00")


def count_of(amount: int | float, total: int) -> int:
    """Turn an Amount into a count of at most `total`. A share above zero gives at least one."""
    if isinstance(amount, int):
        return min(amount, total)
    return min(total, max(int(amount * total + 1e-9), 1 if amount else 0))


def any_case(*choices: str) -> BeforeValidator:
    """Accept `choices` in any letter case. YAML's null stands for "none"."""
    spelt = {choice.lower(): choice for choice in choices}
    return BeforeValidator(lambda value: spelt.get(str(value).lower(), value))


Share = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
Json = Annotated[str, BeforeValidator(lambda value: json.dumps(value) if isinstance(value, list) else value or "")]
Words = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else as_list(value))]
Indices = Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(as_list)]
Counts = Annotated[list[Annotated[int, Field(gt=0)]], BeforeValidator(as_list)]
Amount = Annotated[int | float, BeforeValidator(_as_amount)]  # an int counts batches; a float is a share of them
Seconds = Annotated[float, BeforeValidator(_as_seconds), Field(gt=0)]
