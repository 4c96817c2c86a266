"""Create ML JSON: a list of images, each with a label, a centre and a size in pixels for each object.

Apple's own tools and Roboflow write one file for a folder. labelImg writes one for each image.
"""

import re
from typing import Any

from mindyolo.data.datasets.formats import shapes, values
from mindyolo.data.datasets.formats.labels import ImageLabels, Label, LabelFile
from mindyolo.data.datasets.formats.syntax import parse_json
from mindyolo.data.datasets.sources import ReadOptions

_IMAGE_KEYS = ("image", "imagefilename", "imageFilename")
_OBJECTS_KEYS = ("annotations", "annotation")


def recognise(text: str) -> bool:
    names_an_image = re.search(r'"image(filename|Filename)?"\s*:\s*"', text)
    if text.lstrip().startswith("{") or not names_an_image or '"result"' in text:  # Label Studio has `result`
        return False
    return bool(re.search(r'"coordinates"\s*:\s*\{|"annotations?"\s*:\s*\[\s*\]', text))


def _first_of(item: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((item[key] for key in keys if key in item), None)


def _label(written: Any, where: str) -> Label:
    item = values.as_mapping(written, where)
    given = values.as_mapping(item.get("coordinates"), f"{where}: `coordinates`")
    numbers = [values.number(given.get(key), f"{where}: `{key}`") for key in ("x", "y", "width", "height")]
    return Label(values.class_name(item.get("label"), f"{where}: `label`"), shapes.centred(*numbers))


def parse(text: str, options: ReadOptions) -> LabelFile:
    result = LabelFile()
    for position, written in enumerate(values.as_list(parse_json(text), "its content"), 1):
        item = values.as_mapping(written, f"entry {position}")
        name = values.image_name(_first_of(item, _IMAGE_KEYS), f"entry {position}: `image`")
        objects = values.as_list(_first_of(item, _OBJECTS_KEYS), f"{name}: `annotations`")
        labels = [_label(each, f"{name}, object {number}") for number, each in enumerate(objects, 1)]
        result.images.append(ImageLabels(name, labels=labels))
    return result
