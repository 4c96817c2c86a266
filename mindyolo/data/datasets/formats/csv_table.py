"""A CSV table with a row for each box, in pixels.

TensorFlow's tutorials and Roboflow write `filename,width,height,class,xmin,ymin,xmax,ymax`, with that header.
Keras RetinaNet's form, which Roboflow also writes, is `filename,xmin,ymin,xmax,ymax,class`, with no header.
"""

import itertools
import math
import re
from typing import NamedTuple

from mindyolo.data.datasets.formats import values
from mindyolo.data.datasets.formats.labels import ImageLabels, Label, LabelFile, Shape
from mindyolo.data.datasets.formats.syntax import csv_rows
from mindyolo.data.datasets.problems import LabelError
from mindyolo.data.datasets.sources import ReadOptions
from mindyolo.data.images import IMAGE_SUFFIXES

COLUMNS_NEEDED = "the columns filename, class, xmin, ymin, xmax and ymax"

# The titles of each column, in lower case and with only letters and digits. The first that the header has is used.
_TITLES = {
    "filename": ("filename", "imagepath", "imagename", "imagefile", "filepath", "image", "file", "path", "imageid"),
    "class": ("class", "classname", "label", "labelname", "category", "categoryname", "name", "classid"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "width": ("imagewidth", "imgwidth", "width"),
    "height": ("imageheight", "imgheight", "height"),
    "split": ("split", "subset"),
}
_SURELY_A_CLASS = _TITLES["class"][:6]
_WHOLE_NUMBER = re.compile(r"(\d+)\.0+")  # as pandas writes a column of numbers that has a gap
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_WITHOUT_HEADER = (("filename", *_CORNERS, "class"), ("filename", "width", "height", "class", *_CORNERS))
_THOUSANDS = re.compile(r"[1-9]\d?[.,]\d{3}")
_START_CHARACTERS = 1 << 14
_ROWS_TO_SEARCH = 500


class _Table(NamedTuple):
    delimiter: str
    columns: dict[str, int]
    first_line: int
    header: list[str]


def _plain(title: str) -> str:
    return re.sub(r"\(.*|[\W_]", "", title.lower())


def _titled_columns(cells: list[str]) -> dict[str, int]:
    titles = list(map(_plain, cells))
    columns = {}
    for column, spellings in _TITLES.items():
        if title := next((title for title in spellings if title in titles), ""):
            columns[column] = titles.index(title)
    is_quadrilateral = "x3" in titles
    is_open_images = {"imageid", "labelname", "confidence"} <= set(titles)  # its coordinates run from 0 to 1
    if is_quadrilateral or is_open_images or not {"filename", "class", *_CORNERS} <= columns.keys():
        return {}
    return columns


def _names_an_image(cells: list[str]) -> bool:
    return cells[0].lower().endswith(IMAGE_SUFFIXES)


def _untitled_columns(cells: list[str]) -> dict[str, int]:
    for order in _WITHOUT_HEADER:
        if len(cells) < len(order) or any(cells[len(order) :]):
            continue
        row = dict(zip(order, cells, strict=False))
        corners = [values.number_or_nan(row[corner].replace(",", ".")) for corner in _CORNERS]
        if corners[0] < corners[2] and corners[1] < corners[3]:
            return {column: position for position, column in enumerate(order)}
    return {}


def _find_table(text: str) -> _Table | None:
    """Find the header, which may have a title above it, or else a first row of a known form."""
    for delimiter in ",;\t":
        rows = list(itertools.islice(csv_rows(text[:_START_CHARACTERS], delimiter), _ROWS_TO_SEARCH))
        for line, cells in rows:
            if columns := _titled_columns(cells):
                return _Table(delimiter, columns, line + 1, cells)
        # A title, or Excel's `sep=;`, fills only one or two cells.
        rows = list(itertools.dropwhile(lambda row: sum(map(bool, row[1])) < 3 and not _names_an_image(row[1]), rows))
        for _, cells in itertools.takewhile(lambda row: _names_an_image(row[1]), rows):
            if columns := _untitled_columns(cells):
                return _Table(delimiter, columns, rows[0][0], [])
    return None


def recognise(text: str) -> bool:
    return _find_table(text) is not None


def subsets(text: str) -> list[str]:
    table = _find_table(text)
    if table is None or "split" not in table.columns:
        return []
    return list(dict.fromkeys(image.subset for image in _read_rows(text, table).images))


def _decimal_marks(text: str, delimiter: str) -> set[str]:
    """The marks that some number shows to be decimal. Any other, as in `1.024` or `1,024`, may separate thousands."""
    marks = {"."} if delimiter == "," else set()
    for mark in {".", ","} - marks:
        start, end = ('"', '"') if mark == delimiter else (r'[;\t"]', r'[;\t"\n]|\Z')
        if re.search(rf"{start} *-?(?!{_THOUSANDS.pattern}\b)\d+\{mark}\d+ *({end})", text):
            marks.add(mark)
    return marks


def _coordinate(written: str, column: str, line: int, decimal_marks: set[str]) -> float:
    if _THOUSANDS.fullmatch(written) and written[-4] not in decimal_marks:
        message = f"{column} is {written!r}, which may be a decimal or thousands. Save it with no thousands separator."
        raise LabelError(message, line)
    return values.number(written if "." in written else written.replace(",", "."), column, line)


def _label(row: dict[str, str], line: int, decimal_marks: set[str]) -> Label | None:
    if not any(row[column] for column in ("class", *_CORNERS)):
        return None  # an image with no object
    left, top, right, bottom = (_coordinate(row[corner], corner, line, decimal_marks) for corner in _CORNERS)
    whole_number = _WHOLE_NUMBER.fullmatch(row["class"])
    name = whole_number[1] if whole_number else row["class"]
    return Label(values.class_name(name, "the class", line), Shape((left, top, right, bottom)), line)


def _is_size_of(label: Label, size: tuple[float, float]) -> bool:
    left, top, right, bottom = label.shape.box
    return math.isclose(right - left, size[0], abs_tol=1) and math.isclose(bottom - top, size[1], abs_tol=1)


def _column(table: _Table, rows: list[list[str]], position: int) -> list[str]:
    return [cells[position] if position < len(cells) else "" for cells in rows if cells != table.header]


def _class_column(table: _Table, text: str, wanted: str) -> int:
    """Refuses a table in which another column could as well hold the class."""
    titles = list(map(_plain, table.header))
    if wanted and _plain(wanted) in titles:
        return titles.index(_plain(wanted))
    position = table.columns["class"]
    rivals = [other for other, title in enumerate(titles) if title in _SURELY_A_CLASS and other != position]
    is_last_of_six = not titles and len(table.columns) == 6
    if not (rivals or is_last_of_six):
        return position
    rows = [cells for line, cells in csv_rows(text, table.delimiter) if line >= table.first_line]
    classes = _column(table, rows, position)
    if is_last_of_six:
        are_numbers = not any(math.isnan(values.number_or_nan(name)) for name in classes if name)
        if are_numbers and len(set(_column(table, rows, 1))) <= len(set(classes)):
            raise LabelError(
                f"the class may be in the second column or in the last. Add a header with {COLUMNS_NEEDED}."
            )
    for rival in rivals:
        others = _column(table, rows, rival)
        if any(others) and not len(set(zip(classes, others, strict=True))) == len(set(classes)) == len(set(others)):
            both = f"'{table.header[position]}' or in '{table.header[rival]}'"
            raise LabelError(f"the class may be in the column {both}. Name it with --data.class_attribute.")
    return position


def parse(text: str, options: ReadOptions) -> LabelFile:
    table = _find_table(text)
    if table is None:
        raise LabelError(f"no header was found. The first row must name {COLUMNS_NEEDED}.")
    columns = table.columns | {"class": _class_column(table, text, options.class_attribute)}
    return _read_rows(text, table._replace(columns=columns))


def _read_rows(text: str, table: _Table) -> LabelFile:
    decimal_marks = _decimal_marks(text, table.delimiter)
    width = len(table.header) or len(table.columns)
    result = LabelFile()
    images: dict[tuple[str, str], ImageLabels] = {}
    sizes_are_of_boxes = True
    for line, cells in csv_rows(text, table.delimiter):
        if line < table.first_line or cells == table.header:  # tables that were joined keep a header each
            continue
        try:
            if any("\n" in cell and cell.count(table.delimiter) >= width - 1 for cell in cells):
                raise LabelError("one cell holds several rows. Look for a quote that is not closed.", line)
            if any(cells[width:]):
                message = f"the row has {len(cells)} cells, not {width}. Put quotes around a value with a comma."
                raise LabelError(message, line)
            cells += [""] * (width - len(cells))
            row = {column: cells[position] for column, position in table.columns.items()}
            name = values.image_name(row["filename"], "the filename", line)
            label = _label(row, line, decimal_marks)
        except LabelError as error:
            result.errors.append(error)
            continue
        subset = row.get("split", "")
        size = values.image_size(row.get("width"), row.get("height"))
        image = images.setdefault((subset, name), ImageLabels(name, size, subset=subset))
        if label:
            image.labels.append(label)
            sizes_are_of_boxes = sizes_are_of_boxes and size is not None and _is_size_of(label, size)
    result.images += images.values()
    if sizes_are_of_boxes:  # some tables give the box's size in `width` and `height`
        for image in result.images:
            image.size = None
    return result
