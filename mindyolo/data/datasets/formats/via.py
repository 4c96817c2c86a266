"""VIA (VGG Image Annotator) 1 and 2: a project file, or its JSON or CSV export.

VIA has no class field. Users make their own region attributes, and one of those is taken as the class.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from mindyolo.data.datasets.formats import shapes, values
from mindyolo.data.datasets.formats.labels import ImageLabels, Label, LabelFile, Shape
from mindyolo.data.datasets.formats.syntax import csv_rows, parse_json
from mindyolo.data.datasets.problems import LabelError
from mindyolo.data.datasets.sources import ReadOptions

UNNAMED = "object"  # the class, if no region has an attribute

_CLEAR_WORDS = ("class", "label", "category", "classes", "labels", "类别", "标签")
_CLASS_WORDS = (*_CLEAR_WORDS, "type", "object", "name", "names")
_SHAPES = ("rect", "circle", "ellipse", "polygon", "polyline", "point")
_CSV_HEADER = re.compile(r'region_shape_attributes[" ]{0,9}([,;\t])|([,;\t])[" ]{0,9}region_shape_attributes', re.I)
_CSV_COLUMNS = ("filename", "region_shape_attributes", "region_attributes")


class _Region(NamedTuple):
    image: ImageLabels
    shape: Shape
    attributes: dict[str, Any]
    where: str
    line: int


def recognise(text: str) -> bool:
    if '"_via_img_metadata"' in text or '"_via_settings"' in text or _CSV_HEADER.search(text):
        return True
    keys = set(re.findall(r'"(filename|regions|shape_attributes|file_attributes)"\s*:', text))
    return len(keys) >= 3


def class_attribute(counts: Mapping[str, int]) -> str:
    """The attribute that most likely holds the class: one that is named so, or else the most used."""

    def rank(name: str) -> tuple[int, int, str]:
        word = name.lower()
        return _CLASS_WORDS.index(word) if word in _CLASS_WORDS else len(_CLASS_WORDS), -counts[name], name

    return min(counts, key=rank, default="")


def rival_attributes(counts: Mapping[str, int]) -> list[str]:
    """The other attributes that could as well hold the class."""
    chosen = class_attribute(counts)
    others = sorted(name for name in counts if name != chosen)
    if chosen.lower() in _CLEAR_WORDS:
        return [name for name in others if name.lower() in _CLASS_WORDS]
    return others


def _shape(given: dict[str, Any], kind: str, where: str) -> Shape | None:
    def numbers(*keys: str) -> list[float]:
        return [values.number(given.get(key), f"{where}: `{key}`") for key in keys]

    if kind == "rect":
        x, y, width, height = numbers("x", "y", "width", "height")
        return Shape(shapes.bounds([x, y, x + width, y + height]))
    if kind == "circle":
        return shapes.ellipse(*numbers("cx", "cy", "r", "r"))
    if kind == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        radians = values.number(given.get("theta", 0), f"{where}: `theta`")
        return shapes.ellipse(x, y, x_radius, y_radius, math.degrees(radians))
    if kind == "polygon":
        xs = values.as_list(given.get("all_points_x"), f"{where}: `all_points_x`")
        ys = values.as_list(given.get("all_points_y"), f"{where}: `all_points_y`")
        if not xs or len(xs) != len(ys):
            raise LabelError(f"{where} has {len(xs)} x and {len(ys)} y values. Draw the polygon again.")
        points = [value for point in zip(xs, ys, strict=True) for value in point]
        return shapes.polygon([values.number(value, f"{where}: a coordinate") for value in points])
    return None


def _filled(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that have a value. A checkbox with one tick has that option as its value."""
    filled = {}
    for key, value in attributes.items():
        if isinstance(value, dict):
            ticked = [option for option, is_ticked in value.items() if is_ticked]
            value = ticked[0] if len(ticked) == 1 else ticked
        if isinstance(value, str):
            value = value.strip()
        if value not in (None, "", []):
            filled[key] = value
    return filled


class _Parser:
    def __init__(self) -> None:
        self.result = LabelFile()
        self._regions: list[_Region] = []

    def _add_region(self, image: ImageLabels, geometry: Any, attributes: Any, where: str, line: int = 0) -> None:
        given = values.as_mapping(geometry, f"{where}: `shape_attributes`")
        kind = values.shape_type(given.get("name"), _SHAPES, f"{where}: the shape's `name`")
        shape = _shape(given, kind, where)
        if shape is None:
            self.result.skipped[kind] += 1
            return
        filled = _filled(values.as_mapping(attributes or {}, f"{where}: `region_attributes`"))
        self._regions.append(_Region(image, shape, filled, where, line))

    def read_json(self, text: str) -> None:
        content = parse_json(text)
        if isinstance(content, dict) and "_via_img_metadata" in content:
            content = content["_via_img_metadata"]
        entries = list(content.values()) if isinstance(content, dict) else values.as_list(content, "its content")
        for position, written in enumerate(entries, 1):
            entry = values.as_mapping(written, f"entry {position}")
            image = ImageLabels(values.image_name(entry.get("filename"), f"entry {position}: `filename`"))
            self.result.images.append(image)
            regions = entry.get("regions")
            if isinstance(regions, dict):  # VIA 1 numbers them
                regions = list(regions.values())
            for number, item in enumerate(values.as_list(regions, f"{image.image}: `regions`"), 1):
                where = f"{image.image}, region {number}"
                region = values.as_mapping(item, where)
                self._add_region(image, region.get("shape_attributes"), region.get("region_attributes"), where)

    def read_csv(self, text: str, delimiter: str) -> None:
        images: dict[str, ImageLabels] = {}
        columns: list[int] = []
        for line, cells in csv_rows(text, delimiter):
            titles = [cell.lower().lstrip("#") for cell in cells]
            if set(_CSV_COLUMNS) <= set(titles):
                columns = [titles.index(title) for title in _CSV_COLUMNS]
                continue
            if not columns:
                continue
            if len(cells) <= max(columns):
                raise LabelError(f"the row has only {len(cells)} cells. Export the file again.", line)
            name, geometry, attributes = (cells[column] for column in columns)
            name = values.image_name(name, "the filename", line)
            image = images.setdefault(name, ImageLabels(name))
            try:
                if geometry not in ("", "{}"):  # an image with no region has such a row
                    self._add_region(image, parse_json(geometry), parse_json(attributes or "{}"), name, line)
            except LabelError as error:
                raise LabelError(str(error), line) from None
        if not columns:
            raise LabelError(f"the header must have the columns {', '.join(_CSV_COLUMNS)}. Export the file again.")
        self.result.images += images.values()

    def name_regions(self, wanted: str) -> None:
        result = self.result
        result.attributes = Counter(key for region in self._regions for key in region.attributes)
        attribute = wanted or class_attribute(result.attributes)
        if self._regions and attribute and attribute not in result.attributes:
            found = ", ".join(sorted(result.attributes)[:20]) or "none"
            message = f"no region has the attribute '{attribute}' (found: {found}). Set --data.class_attribute."
            result.errors.append(LabelError(message))
            return
        for region in self._regions:
            what = f"{region.where}: the attribute '{attribute}'"
            try:
                name = values.class_name(region.attributes.get(attribute), what, region.line) if attribute else UNNAMED
            except LabelError as error:
                result.errors.append(error)
                continue
            region.image.labels.append(Label(name, region.shape, region.line))


def parse(text: str, options: ReadOptions) -> LabelFile:
    parser = _Parser()
    header = None if text.lstrip().startswith(("{", "[")) else _CSV_HEADER.search(text)
    if header:
        parser.read_csv(text, header[1] or header[2])
    else:
        parser.read_json(text)
    parser.name_regions(options.class_attribute)
    return parser.result
