"""COCO JSON: one file with the images, categories and annotations of a split."""

import gc
import json
import math
import os
import re
from array import array
from collections import Counter
from pathlib import Path
from typing import Any

from mindyolo.data.datasets.discovery.folder_names import fold
from mindyolo.data.datasets.discovery.fs_snapshot import Tree
from mindyolo.data.datasets.discovery.resolve_images import Locator, listed_images, path_parts
from mindyolo.data.datasets.formats.class_names import clean_name
from mindyolo.data.datasets.raw_annotations import DraftImage, Id, RawAnnotations, rotated
from mindyolo.data.datasets.sources import CocoSource
from mindyolo.errors import InputError
from mindyolo.io.text import read_text

MAX_JSON_BYTES = 8 << 30

_BACKGROUND = ("_background_", "__background__")
_FLAGS = {None: False, 0: False, "": False, "0": False, "false": False, "False": False}
_FLAGS |= {1: True, "1": True, "true": True, "True": True}
_STRING_OR_SLIP = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/|,(?=\s*[\]}])', re.DOTALL)


def _id(value: Any) -> Id:
    """One spelling of an id, so that 7, 7.0 and "7" meet."""
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        raise ValueError(f"{value!r:.40} is not an id")
    match = re.fullmatch(r"(-?[0-9]{1,30})(\.0*)?", value.strip())
    return int(match[1]) if match else value


def _outlines(segmentation: Any) -> list[array]:
    """The polygons of a `segmentation`. A mask has none, and a malformed polygon does not cost the box."""
    if not segmentation or not isinstance(segmentation, list):
        return []
    outlines = []
    for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
        try:
            try:
                outline = array("f", polygon)
            except TypeError:
                outline = array("f", map(float, polygon))
        except (TypeError, ValueError, OverflowError):
            continue
        if len(outline) >= 6 and len(outline) % 2 == 0 and math.isfinite(sum(outline)):
            outlines.append(outline)
    return outlines


def _corners(bbox: Any, outlines: list[array]) -> tuple[float, float, float, float]:
    if not bbox and outlines:
        xs, ys = ([value for outline in outlines for value in outline[axis::2]] for axis in (0, 1))
        return min(xs), min(ys), max(xs), max(ys)
    try:
        x, y, width, height = map(float, bbox if isinstance(bbox, list) else ())
        if math.isfinite(x + y + width + height):
            return x, y, x + width, y + height
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"its bbox is {json.dumps(bbox):.60}, not four numbers [x, y, width, height]")


def _positive(value: Any) -> float:
    """A stated size or area; 0 when it is absent or senseless."""
    try:
        return float(value) if 0 < float(value) < math.inf else 0.0
    except (TypeError, ValueError, OverflowError):
        return 0.0


def _rotation(attributes: Any) -> float:
    """CVAT's angle in degrees. A user's own attribute of that name, such as "left", is no angle."""
    angle = attributes.get("rotation") if isinstance(attributes, dict) else None
    return float(angle) if isinstance(angle, int | float) and not isinstance(angle, bool) and abs(angle) <= 360 else 0.0


def _without_namesakes(entries: list[str], located: list[tuple[str, bool]]) -> list[tuple[str, bool]]:
    """Where `x/a.jpg` and `y/a.jpg` both led to one file, it stays only with the entry that its path ends in."""
    claims = Counter(path for path, found in located if found)
    rivals: dict[str, set[str]] = {}
    for entry, (path, _) in zip(entries, located, strict=True):
        if claims[path] > 1:
            rivals.setdefault(path, set()).add("/".join(path_parts(entry)))
    settled = list(located)
    for position, (entry, (path, _)) in enumerate(zip(entries, located, strict=True)):
        if len(rivals.get(path, ())) > 1:
            name = "/".join(path_parts(entry))
            if name != max((rival for rival in rivals[path] if path.endswith(f"/{rival}")), key=len, default=""):
                settled[position] = os.path.join(os.path.dirname(path), name), False
    return settled


class _Row(int):
    """Stands in the parsed JSON for an annotation that has been stored: its place among those stored."""


class CocoReader:
    """Reads one source. Annotations go into flat buffers as they are parsed, so they never all exist as objects."""

    def __init__(self, tree: Tree, source: CocoSource, draft: RawAnnotations) -> None:
        self._tree = tree
        self._source = source
        self._draft = draft
        self._image_ids: list[Id] = []
        self._category_ids: list[Id] = []

    def read(self) -> None:
        draft = self._draft
        draft.formats["coco"] = None
        try:
            content = self._parse()
            annotations = self._section(content, "annotations")
            classes = self._add_categories(self._section(content, "categories"))
            images = self._add_images(self._section(content, "images"))
        except InputError:
            for _ in self._image_ids:
                draft.assign(-1, 0)
            raise
        owners = [-1] * len(self._image_ids)
        numbers = [0] * len(self._image_ids)
        for position, row in enumerate(annotations):
            if not isinstance(row, _Row):
                cause = row.get("fault") if isinstance(row, dict) else None
                self._report("bad_label", position, f"{cause or 'it lacks an image_id or a category_id'}.")
            elif self._category_ids[row] not in classes:
                self._report(
                    "bad_class", position, f"its category_id {self._category_ids[row]} is not in `categories`."
                )
            elif self._image_ids[row] not in images:
                self._report("orphan_label", position, f"its image_id {self._image_ids[row]} is not in `images`.")
            else:
                owners[row] = images[self._image_ids[row]]
                numbers[row] = classes[self._category_ids[row]]
        draft.owners.extend(owners)
        draft.classes.extend(numbers)

    def _report(self, kind: str, position: int, message: str) -> None:
        self._draft.findings.add(kind, f"annotations[{position}]: {message}", self._source.file)

    def _store(self, item: dict[str, Any]) -> Any:
        if "image_id" not in item or "category_id" not in item or "file_name" in item:
            return item
        try:
            image_id = _id(item["image_id"])
            category_id = _id(item["category_id"])
            outlines = _outlines(item.get("segmentation"))
            box = _corners(item.get("bbox"), outlines)
            if "attributes" in item and not outlines:
                box = rotated(box, _rotation(item["attributes"]))
            crowd = item.get("iscrowd")
            if isinstance(crowd, list | dict) or crowd not in _FLAGS:
                raise ValueError(f"its iscrowd is {crowd!r:.40}, not 0 or 1")
        except ValueError as error:
            return {"fault": f"{error} (id {item.get('id')}, image_id {item['image_id']})"}
        self._draft.rows.add(box, outlines, area=_positive(item.get("area")), crowd=_FLAGS[crowd])
        self._image_ids.append(image_id)
        self._category_ids.append(category_id)
        return _Row(len(self._image_ids) - 1)

    def _parse(self) -> dict[str, Any]:
        file = self._source.file
        self._tree.watch(file)
        text = read_text(Path(file), MAX_JSON_BYTES)
        collecting = gc.isenabled()
        gc.disable()  # it would walk the growing result again and again, and JSON has no cycles
        try:
            try:
                content = json.loads(text, object_hook=self._store, strict=False)
            except json.JSONDecodeError as error:
                if error.pos >= len(text.rstrip()) or text[error.pos] not in "/]},":
                    raise
                # Comments and trailing commas are blanked out, twice since a comment can follow such a comma.
                for _ in range(2):
                    text = _STRING_OR_SLIP.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
                content = json.loads(text, object_hook=self._store, strict=False)
        except json.JSONDecodeError as error:
            ended = error.pos >= len(text.rstrip()) or "Unterminated" in error.msg
            cause = "it ends too soon; copy or export it again" if ended else f"{error.msg} at column {error.colno}"
            raise InputError(f"{file}, line {error.lineno}: not valid JSON: {cause}.") from None
        except (RecursionError, ValueError):
            raise InputError(f"{file} nests too deeply or has too long a number to be a COCO file.") from None
        finally:
            if collecting:
                gc.enable()
        if not isinstance(content, dict) or "images" not in content:
            raise InputError(f"{file} is not a COCO dataset: it has no `images`. Export the labels as COCO JSON.")
        return content

    def _section(self, content: dict[str, Any], key: str) -> list[Any]:
        section = content.get(key) or []
        if not isinstance(section, list):
            raise InputError(f"{self._source.file}: `{key}` must be a list.")
        return section

    def _by_id(self, items: list[Any], section: str, key: str) -> dict[Id, dict[str, Any]]:
        """The entries of a section, each of which must have an id of its own and a value under `key`."""
        by_id: dict[Id, dict[str, Any]] = {}
        for position, item in enumerate(items):
            where = f"{self._source.file}: {section}[{position}]"
            try:
                if key == "file_name" and key not in item:  # LVIS gives only an address
                    item[key] = item.get("coco_url") or item.get("filename")
                identity = _id(item["id"])
                if not isinstance(item[key], str | int | float) or not str(item[key]).strip():
                    raise KeyError(key)
            except (KeyError, TypeError, ValueError, AttributeError):
                raise InputError(f"{where} needs an `id` and a `{key}`.") from None
            if by_id.setdefault(identity, item)[key] != item[key]:
                other = by_id[identity][key]
                raise InputError(f"{where}: '{item[key]}' and '{other}' have the same id {identity}. Renumber them.")
        return by_id

    def _add_categories(self, items: list[Any]) -> dict[Id, int]:
        categories = self._by_id(items, "categories", "name")
        used = set(self._category_ids)
        classes = {}
        for identity, item in categories.items():
            # Roboflow adds an empty parent of all the classes, and converters from LabelMe an empty background.
            is_parent = len(categories) > 1 and item.get("supercategory") != item["name"]
            is_parent = is_parent and all(c.get("supercategory") == item["name"] for c in items if c is not item)
            if identity in used or not (is_parent or item["name"] in _BACKGROUND):
                classes[identity] = self._draft.class_number(clean_name(item["name"]), identity)
        if classes:
            self._draft.naming = "listed"
        return classes

    def _add_images(self, items: list[Any]) -> dict[Id, int]:
        """Each image id's place in the draft; -1 for an image that the source's list leaves out."""
        source = self._source
        draft = self._draft
        images = self._by_id(items, "images", "file_name")
        entries = [str(item["file_name"]).strip() for item in images.values()]
        if source.list_file:
            listed = listed_images(self._tree, source.list_file, source.root, source.kind)
            by_name = {fold(os.path.basename(path)): (path, found) for _, path, found in listed}
            located = [by_name.get(fold("".join(path_parts(entry)[-1:])), ("", False)) for entry in entries]
        else:
            located = Locator(self._tree, source.file, source.root, source.kind, source.image_folder).locate(entries)
            located = _without_namesakes(entries, located)
        numbers = {}
        for (identity, item), (path, found) in zip(images.items(), located, strict=True):
            if path and not draft.is_repeat(path, source.file):
                size = _positive(item.get("width")), _positive(item.get("height"))
                draft.add_image(DraftImage(path, source.file, size if all(size) else None, id=item["id"], found=found))
                if not found:
                    draft.findings.add("missing_image", f"there is no image {path}.", source.file)
            numbers[identity] = draft.numbers.get(path, -1)
        return numbers
