"""Pascal VOC XML: a file for each image, with a name and pixel corners for each object."""

import functools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

from mindyolo.data.datasets.formats.class_names import clean_name
from mindyolo.data.datasets.problems import LabelError
from mindyolo.data.datasets.raw_annotations import rotated
from mindyolo.io.text import Decoded, decode

_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"']([\w.-]+)")
_LATIN_1 = re.compile(r"(iso)?[-_]?8859[-_]1|latin[-_]?1?|l1", re.IGNORECASE)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "0.0": False, "false": False, "no": False, "unspecified": False, "none": False}
_FLAGS |= {"1": True, "1.0": True, "true": True, "yes": True}


class VocObject(NamedTuple):
    name: str
    box: tuple[float, float, float, float]
    """xyxy pixels as written, with no shift by one."""
    difficult: bool


class VocFile(NamedTuple):
    image_name: str
    size: tuple[float, float] | None
    objects: list[VocObject]
    guessed_encoding: str


def _decode(data: bytes, path: str) -> Decoded:
    """expat cannot do this: it refuses GBK, and tools often declare one encoding and write another."""
    match = _DECLARED_ENCODING.match(data)
    declared = match[1].decode() if match else ""
    if _LATIN_1.fullmatch(declared):
        declared = "cp1252"  # what Windows writes under that name
    return decode(data, path, declared)


def _children(element: ElementTree.Element) -> dict[str, ElementTree.Element]:
    return {_tag_name(child.tag): child for child in element}


@functools.lru_cache(256)
def _tag_name(tag: str) -> str:
    """A tag in lower case, without its namespace."""
    return tag.rpartition("}")[2].lower()


def _value(children: dict[str, ElementTree.Element], tag: str) -> str:
    return (children[tag].text or "").strip() if tag in children else ""


def _number(text: str) -> float:
    """The number in `text`, or nan. `1,234` could have a decimal comma or a thousands one, so it is nan too."""
    if "," in text and not re.search(r",\d{3}$", text):
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        return math.nan


def _rotation(children: dict[str, ElementTree.Element]) -> float:
    """The angle in degrees that CVAT writes among an object's <attributes>."""
    for attribute in map(_children, children.get("attributes", ())):
        angle = _number(_value(attribute, "value"))
        if _value(attribute, "name") == "rotation" and abs(angle) <= 360:
            return angle
    return 0.0


def _object_elements(root: ElementTree.Element) -> Iterator[ElementTree.Element]:
    """The outermost <object>s in file order, whatever wraps them."""
    stack = root[::-1]
    while stack:
        element = stack.pop()
        if _tag_name(element.tag) == "object":
            yield element
        else:
            stack += element[::-1]


def _object(element: ElementTree.Element, position: int) -> VocObject:
    children = _children(element)
    name = clean_name(_value(children, "name"))
    if not name:
        raise LabelError(f"object {position} has no <name>. Name its class or remove it.")
    if "bndbox" not in children:
        other = "; rotated boxes are not supported" if "robndbox" in children else ""
        raise LabelError(f"object {position} ({name}) has no <bndbox>{other}. Give it an upright box or remove it.")
    if len(element) > len(children) and sum(_tag_name(child.tag) == "bndbox" for child in element) > 1:
        raise LabelError(f"object {position} ({name}) has more than one <bndbox>. Give each box its own <object>.")
    corners = _children(children["bndbox"])
    box = [_number(_value(corners, tag)) for tag in _CORNERS]
    for tag, number in zip(_CORNERS, box, strict=True):
        if not math.isfinite(number):
            raise LabelError(f"object {position} ({name}) has {_value(corners, tag)[:40]!r} as <{tag}>, not a number.")
    difficult = _value(children, "difficult").lower()
    if difficult not in _FLAGS:
        raise LabelError(f"object {position} ({name}) has {difficult[:40]!r} as <difficult>. Write 0 or 1.")
    return VocObject(name, rotated(box, _rotation(children)), _FLAGS[difficult])


def parse_voc(data: bytes, path: str) -> VocFile:
    """Read one annotation. The <part>s of an object, such as a person's head, are not objects."""
    text, guessed_encoding = _decode(data, path)
    if "<!ENTITY" in text:
        raise LabelError("the XML defines entities, which are not allowed. Remove its <!DOCTYPE>.")
    without_declaration = re.sub(r"\A(\s*)<\?xml[^>]*\?>", r"\1", text)
    try:
        root = ElementTree.fromstring(without_declaration)
    except ElementTree.ParseError as error:
        cause = expat.ErrorString(error.code) if text.strip() else "the file is empty"
        hint = "Write & as &amp;." if re.search(r"&(?!#?\w+;)", text) else "Save or export it again."
        raise LabelError(f"not valid XML ({cause}). {hint}", error.position[0]) from None
    if _tag_name(root.tag) != "annotation":
        raise LabelError(
            f"not Pascal VOC: the outer element is <{_tag_name(root.tag)}>, not <annotation>. Export it as VOC."
        )
    children = _children(root)
    stated = _children(children["size"]) if "size" in children else {}
    width = _number(_value(stated, "width"))
    height = _number(_value(stated, "height"))
    size = (width, height) if 0 < width < math.inf and 0 < height < math.inf else None
    objects = [_object(element, position) for position, element in enumerate(_object_elements(root), 1)]
    return VocFile(_value(children, "filename"), size, objects, guessed_encoding)
