"""Writes the labels of a generated dataset in each format, piece by piece, so that a large one needs little memory."""

import functools
import json
from collections.abc import Callable, Iterable
from pathlib import Path

CLASSES = 80
WIDTH = 640
HEIGHT = 480

Objects = list[tuple[int, float, float, float, float]]  # class, x, y, width, height
Images = Iterable[tuple[str, Objects]]  # by the image's stem


def yolo_text(stem: str, objects: Objects) -> str:
    return "".join(
        f"{label} {(x + w / 2) / WIDTH:.6f} {(y + h / 2) / HEIGHT:.6f} {w / WIDTH:.6f} {h / HEIGHT:.6f}\n"
        for label, x, y, w, h in objects
    )


def voc_text(stem: str, objects: Objects) -> str:
    body = "".join(
        f"<object><name>class {label}</name><difficult>0</difficult><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{x + w:.2f}</xmax><ymax>{y + h:.2f}</ymax></bndbox></object>"
        for label, x, y, w, h in objects
    )
    return f"<annotation><size><width>{WIDTH}</width><height>{HEIGHT}</height></size>{body}</annotation>"


def labelme_text(stem: str, objects: Objects) -> str:
    shapes = [
        {"label": f"class {label}", "points": [[x, y], [x + w, y + h]], "group_id": None, "shape_type": "rectangle"}
        for label, x, y, w, h in objects
    ]
    return json.dumps({"shapes": shapes, "imagePath": f"{stem}.jpg", "imageHeight": HEIGHT, "imageWidth": WIDTH})


def kitti_text(stem: str, objects: Objects) -> str:
    return "".join(
        f"class_{label} 0.00 0 -1.58 {x} {y} {x + w:.2f} {y + h:.2f} 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"
        for label, x, y, w, h in objects
    )


def visdrone_text(stem: str, objects: Objects) -> str:
    return "".join(f"{x:.0f},{y:.0f},{w:.0f},{h:.0f},1,{label % 10 + 1},0,0\n" for label, x, y, w, h in objects)


def via_text(stem: str, objects: Objects) -> str:
    regions = [
        {
            "shape_attributes": {"name": "rect", "x": x, "y": y, "width": w, "height": h},
            "region_attributes": {"class": f"class {label}"},
        }
        for label, x, y, w, h in objects
    ]
    return f'"{stem}.jpg1": ' + json.dumps({"filename": f"{stem}.jpg", "regions": regions, "file_attributes": {}})


def cvat_text(stem: str, objects: Objects) -> str:
    body = "".join(
        f'<box label="class {label}" xtl="{x}" ytl="{y}" xbr="{x + w:.2f}" ybr="{y + h:.2f}" occluded="0"/>'
        for label, x, y, w, h in objects
    )
    return f'<image name="{stem}.jpg" width="{WIDTH}" height="{HEIGHT}">{body}</image>'


def createml_text(stem: str, objects: Objects) -> str:
    annotations = [
        {"label": f"class {label}", "coordinates": {"x": x + w / 2, "y": y + h / 2, "width": w, "height": h}}
        for label, x, y, w, h in objects
    ]
    return json.dumps({"image": f"{stem}.jpg", "annotations": annotations})


def csv_text(stem: str, objects: Objects) -> str:
    start = f"{stem}.jpg,{WIDTH},{HEIGHT}"
    rows = [f"{start},class {label},{x},{y},{x + w:.2f},{y + h:.2f}" for label, x, y, w, h in objects]
    return "\n".join(rows) or f"{start},,,,,"


def write_per_image(suffix: str, text_of: Callable[[str, Objects], str], root: Path, images: Images) -> None:
    (root / "labels" / "val").mkdir(parents=True)
    for stem, objects in images:
        with open(f"{root}/labels/val/{stem}.{suffix}", "w") as file:
            file.write(text_of(stem, objects))


def write_one_file(
    name: str, text_of: Callable[[str, Objects], str], frame: tuple[str, str, str], root: Path, images: Images
) -> None:
    """`frame` is the text before the images, between them and after them."""
    before, between, after = frame
    with open(root / name, "w") as file:
        file.write(before)
        for number, (stem, objects) in enumerate(images):
            file.write((between if number else "") + text_of(stem, objects))
        file.write(after)


_CSV_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
WRITERS: dict[str, Callable[[Path, Images], None]] = {
    "yolo": functools.partial(write_per_image, "txt", yolo_text),
    "voc": functools.partial(write_per_image, "xml", voc_text),
    "labelme": functools.partial(write_per_image, "json", labelme_text),
    "kitti": functools.partial(write_per_image, "txt", kitti_text),
    "visdrone": functools.partial(write_per_image, "txt", visdrone_text),
    "via": functools.partial(write_one_file, "val.json", via_text, ("{", ",\n", "}")),
    "cvat": functools.partial(write_one_file, "val.xml", cvat_text, ("<annotations>", "\n", "</annotations>")),
    "createml": functools.partial(write_one_file, "val.json", createml_text, ("[", ",\n", "]")),
    "csv": functools.partial(write_one_file, "val.csv", csv_text, (_CSV_HEADER, "\n", "\n")),
}
