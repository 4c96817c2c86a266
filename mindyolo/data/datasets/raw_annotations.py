"""A split's annotations as written, before any image is opened. Readers fill it; `validate` makes arrays of it."""

import math
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mindyolo.data.datasets.problems import Findings, GuessedNames

Id = int | str


def rotated(box: Sequence[float], degrees: float) -> tuple[float, float, float, float]:
    """The upright box around an xyxy box that is rotated about its centre, which is how CVAT writes a rotated box."""
    x1, y1, x2, y2 = box
    if degrees % 180 == 0 or x2 <= x1 or y2 <= y1:
        return x1, y1, x2, y2
    cos = abs(math.cos(math.radians(degrees)))
    sin = abs(math.sin(math.radians(degrees)))
    width = (x2 - x1) * cos + (y2 - y1) * sin
    height = (x2 - x1) * sin + (y2 - y1) * cos
    return (x1 + x2 - width) / 2, (y1 + y2 - height) / 2, (x1 + x2 + width) / 2, (y1 + y2 + height) / 2


class RawImage(NamedTuple):
    path: str
    label_file: str = ""
    size: tuple[float, float] | None = None
    """The width and height that the annotation states."""
    normalised: bool = False
    """Whether its coordinates run from 0 to 1, and are not pixels."""
    id: Id | None = None
    found: bool = True


class RawBoxes:
    """Boxes and their polygons in flat buffers, which take a tenth of the memory of Python objects."""

    def __init__(self) -> None:
        self.boxes = array("d")  # four for each row, xyxy
        self.areas = array("d")  # 0 where none is stated
        self.lines = array("i")
        self.crowd = array("b")
        self.difficult = array("b")
        self.outline_starts = array("q", [0])  # row r owns polygons outline_starts[r]:outline_starts[r + 1]
        self.point_starts = array("q", [0])
        self.points = array("f")  # two for each point

    def __len__(self) -> int:
        return len(self.lines)

    def add(
        self,
        box: Iterable[float],
        polygons: Iterable[Sequence[float]] = (),
        *,
        line: int = 0,
        area: float = 0.0,
        crowd: bool = False,
        difficult: bool = False,
    ) -> None:
        """Add a box (xyxy) and its polygons (each x, y, x, y ...)."""
        self.boxes.extend(box)
        self.areas.append(area)
        self.lines.append(line)
        self.crowd.append(crowd)
        self.difficult.append(difficult)
        for polygon in polygons:
            self.points.extend(polygon)
            self.point_starts.append(len(self.points) // 2)
        self.outline_starts.append(len(self.point_starts) - 1)


class RawAnnotations:
    def __init__(self) -> None:
        self.images: list[RawImage] = []
        self.source_starts: list[int] = []
        """The first image of each source."""
        self.rows = RawBoxes()
        self.owners = array("i")
        """For each row, its image; -1 for a row that has none."""
        self.classes = array("i")
        self.names: dict[str, int] = {}
        self.category_ids: dict[str, Id] = {}
        self.naming = "found"
        """Where the names come from: "listed" in a file, "numbered" without one, or "found" on the boxes."""
        self.formats: dict[str, None] = {}
        self.findings = Findings()
        self.guessed_names = GuessedNames()
        self.numbers: dict[str, int] = {}
        """Each image's place in `images`, by its path."""

    def add_image(self, image: RawImage) -> int:
        self.numbers[image.path] = len(self.images)
        self.images.append(image)
        return len(self.images) - 1

    def is_repeat(self, path: str, listed_in: str, line: int = 0) -> bool:
        """Whether the image was added already. If so, that is reported."""
        if path in self.numbers:
            self.findings.add("repeated_image", f"{path} is listed again.", listed_in, line)
        return path in self.numbers

    def class_number(self, name: str, category_id: Id) -> int:
        """The number of a class. A new name gets the next number."""
        self.category_ids.setdefault(name, category_id)
        return self.names.setdefault(name, len(self.names))

    def assign(self, image: int, class_number: int) -> None:
        """Give the next row its image and class."""
        self.owners.append(image)
        self.classes.append(class_number)
