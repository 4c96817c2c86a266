"""Small datasets for tests, written the way each format's tools write them, and a plain view of what was read."""

import json
import zlib
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from mindyolo.config.dataset import DatasetConfig
from mindyolo.data.datasets import inspect_dataset, open_dataset

SIZE = (40, 20)
ROW = "1 0.5 0.5 0.5 0.5\n"
BOX = (10, 5, 30, 15)  # ROW in an image of SIZE


def write(path: Path, content: str | bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def image(path: Path, size=SIZE, **options) -> Path:
    """Noise that differs from path to path."""
    noise = np.random.default_rng(zlib.crc32(bytes(path))).integers(0, 256, (size[1], size[0], 3), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise).save(path, **options)
    return path


def exif(orientation: int) -> Image.Exif:
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def yolo_text(objects, names, size=SIZE) -> str:
    w, h = size
    return "".join(
        f"{names.index(name)} {(x1 + x2) / 2 / w} {(y1 + y2) / 2 / h} {(x2 - x1) / w} {(y2 - y1) / h}\n"
        for name, (x1, y1, x2, y2) in objects
    )


def voc_text(objects=(("dog", BOX),), size=SIZE, filename="", extra="") -> str:
    text = f"<annotation>\n<filename>{escape(filename)}</filename>\n"
    text += f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
    for name, box in objects:
        corners = "".join(f"<{tag}>{n}</{tag}>" for tag, n in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        text += f"<object><name>{escape(name)}</name>{extra}<bndbox>{corners}</bndbox></object>\n"
    return text + "</annotation>\n"


def coco_content(images: dict, categories=None, size=SIZE) -> dict:
    """`images` maps a file name to its objects, and `categories` a name to its id."""
    categories = categories or {"cat": 1, "dog": 2}
    pairs = [(number, item) for number, objects in enumerate(images.values(), 1) for item in objects]
    return {
        "images": [
            {"id": number, "file_name": name, "width": size[0], "height": size[1]}
            for number, name in enumerate(images, 1)
        ],
        "annotations": [
            {"id": at, "image_id": number, "category_id": categories[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for at, (number, (name, (x1, y1, x2, y2))) in enumerate(pairs)
        ],
        "categories": [{"id": number, "name": name} for name, number in categories.items()],
    }


def coco_text(*file_names: str) -> str:
    return json.dumps(coco_content({name: [("dog", BOX)] for name in file_names}))


def lay_out(root: Path, *paths: str, files: dict | None = None) -> Path:
    """Make `paths` (an image, or a label with a dog at BOX, by suffix) and `files` (with the content given)."""
    for path in paths:
        if path.lower().endswith((".txt", ".xml")):
            write(root / path, ROW if path.lower().endswith(".txt") else voc_text())
        else:
            image(root / path)
    for path, content in (files or {}).items():
        write(root / path, json.dumps(content) if isinstance(content, dict) else content)
    return root


def yolo_set(root: Path, train=("a",), val=("b",)) -> Path:
    """images/ and labels/ with a data.yaml for cat and dog; every image has a dog at BOX."""
    splits = {key: stems for key, stems in (("train", train), ("val", val)) if stems}
    paths = [f"images/{key}/{stem}.jpg" for key, stems in splits.items() for stem in stems]
    paths += [f"labels/{key}/{stem}.txt" for key, stems in splits.items() for stem in stems]
    described = "".join(f"{key}: images/{key}\n" for key in splits) + "names: [cat, dog]\n"
    return lay_out(root, *paths, files={"data.yaml": described})


def opened(path="", *, splits=None, weights=None, single_cls=False, **keys):
    return open_dataset(DatasetConfig(path=str(path), **keys), splits=splits, names=weights, single_cls=single_cls)


def inspected(path="", **keys):
    return inspect_dataset(DatasetConfig(path=str(path), **keys))


def objects(split, digits=3) -> dict:
    """Each image's file name, with its (class name, box) pairs."""
    return {
        Path(split.path(at)).name: [
            (split.names[split.classes[row]], tuple(round(float(n), digits) for n in split.boxes[row]))
            for row in range(split.starts[at], split.starts[at + 1])
        ]
        for at in range(len(split))
    }


def contents(dataset) -> dict:
    return {key: objects(split) for key, split in dataset.splits.items()}


def kinds(dataset) -> list[str]:
    return [problem.kind for problem in dataset.problems]
