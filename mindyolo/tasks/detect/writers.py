"""Detections as text. Each function takes one image's (detections, 6) x1, y1, x2, y2, score, class."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mindyolo.io.files import atomic_path
from mindyolo.structures import boxes


@contextlib.contextmanager
def json_list(
    path: Path, before: str = "", after: Callable[[], str] = str
) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Writes a list piece by piece, so that a long video's need not fit in memory."""
    separator = "\n"

    def add(entries: Iterable[Any]) -> None:
        nonlocal separator
        for entry in entries:
            file.write(separator + json.dumps(entry, ensure_ascii=False))
            separator = ",\n"

    # A name's undecodable bytes become JSON's own spelling of a surrogate.
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"{before}[")
        yield add
        file.write(f"\n]{after()}\n")


def plain_entries(rows: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {"name": names[int(number)], "class": int(number), "score": round(score, 5), "box": [round(v, 2) for v in box]}
        for *box, score, number in rows.tolist()
    ]


def coco_entries(rows: np.ndarray, image_id: int | str, ids: Sequence[int | str | None]) -> Iterator[dict[str, Any]]:
    for left, top, right, bottom, score, number in rows.tolist():
        if (category := ids[int(number)]) is not None:
            box = [round(value, 3) for value in (left, top, right - left, bottom - top)]
            yield {"image_id": image_id, "category_id": category, "bbox": box, "score": float(f"{score:.7g}")}


def yolo_text(rows: np.ndarray, width: int, height: int) -> str:
    """With no scores, so that the files can serve as labels."""
    shares = boxes.to_centres(rows[:, :4]) / (width, height, width, height)
    return "".join(
        f"{int(n)} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for n, (x, y, w, h) in zip(rows[:, 5], shares, strict=True)
    )
