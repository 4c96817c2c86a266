"""Time and memory of indexing a generated dataset of COCO's size, beside pycocotools loading the same boxes.

    python benchmarks/dataset_index.py --formats coco yolo voc --scales 1 10

Each measurement runs in a new process. The images are hard links to a few 640x480 JPEG files, so the disk's cache is
warm: on a cold or remote disk, add the time to open each file.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
from label_writers import CLASSES, HEIGHT, WIDTH, WRITERS, Objects
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from mindyolo.config.dataset import DatasetConfig
from mindyolo.data.datasets import Split, open_dataset

IMAGES = 118_000
BOXES = 860_000
LINKS_PER_FILE = 30_000  # disks limit this
LARGEST_PEER_SCALE = 2  # pycocotools needs gigabytes for each unit of scale
FORMATS = ["coco", "coco-rle", *WRITERS]


def random_images(scale: float) -> Iterator[tuple[str, Objects]]:
    random = np.random.default_rng(0)
    images = round(IMAGES * scale)
    boxes = round(BOXES * scale)
    counts = np.bincount(random.integers(images, size=boxes), minlength=images)
    values = (random.uniform(0.02, 0.5, (boxes, 4)) * [WIDTH, HEIGHT, WIDTH, HEIGHT]).round(2)
    classes = random.integers(CLASSES, size=boxes)
    for number, (end, count) in enumerate(zip(counts.cumsum().tolist(), counts.tolist(), strict=True)):
        rows = zip(classes[end - count : end].tolist(), values[end - count : end].tolist(), strict=True)
        yield f"{number:012}", [(label, *box) for label, box in rows]


def write_images(folder: Path, scale: float) -> None:
    folder.mkdir(parents=True)
    pixels = cv2.resize(np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8), (WIDTH, HEIGHT))
    for number in range(round(IMAGES * scale)):
        path = f"{folder}/{number:012}.jpg"
        if number % LINKS_PER_FILE:
            os.link(f"{folder}/{number - number % LINKS_PER_FILE:012}.jpg", path)
        else:
            cv2.imwrite(path, pixels)


def polygon(x: float, y: float, width: float, height: float, points: int) -> list[float]:
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    ellipse = np.column_stack([x + width * (1 + np.cos(angles)) / 2, y + height * (1 + np.sin(angles)) / 2])
    return ellipse.round(2).ravel().tolist()


def rle(x: float, y: float, width: float, height: float) -> str:
    (mask,) = coco_mask.frPyObjects(np.array([[x, y, width, height]]), HEIGHT, WIDTH)
    return json.dumps({"size": mask["size"], "counts": mask["counts"].decode()})


def write_coco(file: Path, scale: float, points: int, only_rle: bool = False) -> None:
    segmentation = json.dumps([polygon(100, 100, 200, 200, points)] if points else [])
    categories = [{"id": number + 1, "name": f"class {number}"} for number in range(CLASSES)]
    images = []
    count = 0
    with open(file, "w") as out:
        out.write('{"annotations": [')
        for number, (stem, objects) in enumerate(random_images(scale)):
            images.append({"id": number, "file_name": f"{stem}.jpg", "width": WIDTH, "height": HEIGHT})
            for label, x, y, width, height in objects:
                separator = "," if count else ""
                if only_rle:
                    shape = f'"segmentation": {rle(x, y, width, height)}'
                else:
                    shape = f'"segmentation": {segmentation}, "bbox": [{x}, {y}, {width}, {height}]'
                out.write(
                    f'{separator}{{{shape}, "area": {width * height:.1f}, "iscrowd": 0, "image_id": {number}, '
                    f'"category_id": {label + 1}, "id": {count}}}'
                )
                count += 1
        out.write(f'], "images": {json.dumps(images)}, "categories": {json.dumps(categories)}}}')


def write_dataset(root: Path, form: str, scale: float, points: int) -> None:
    """A dataset whose one split is called val, so that nothing is held out of it."""
    write_images(root / "images" / "val", scale)
    if form in WRITERS:
        WRITERS[form](root, random_images(scale))
    else:
        (root / "annotations").mkdir()
        write_coco(root / "annotations" / "instances_val.json", scale, points, only_rle=form == "coco-rle")


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, float, float, Any]:
    """Seconds on the clock, seconds of CPU, the process's peak memory in MB, and the result."""
    start = time.perf_counter()
    used = time.process_time()
    result = work(*arguments)
    status = Path("/proc/self/status").read_text()
    peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
    return time.perf_counter() - start, time.process_time() - used, peak, result


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def open_split(folder: Path) -> Split:
    return open_dataset(DatasetConfig(path=str(folder / "set"), cache_dir=str(folder / "cache"))).splits["val"]


def load_with_pycocotools(file: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        COCO(file)


def worker_growth(split: Split) -> float:
    """MB of memory of its own that a worker gains by reading every image's path and labels."""

    def own() -> int:
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    before = own()
    for image in range(len(split)):
        rows = slice(split.starts[image], split.starts[image + 1])
        split.path(image)
        split.boxes[rows].tobytes()
        split.classes[rows].tobytes()
    return (own() - before) / 2**20


def measure(form: str, scale: float, points: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_dataset(folder / "set", form, scale, points)
        seconds, cpu, peak, split = in_new_process(timed, open_split, folder)
        again, again_cpu, *_ = in_new_process(timed, open_split, folder)
        size = sum(file.stat().st_size for file in (folder / "cache").rglob("*.safetensors")) / 2**20
        print(f"{form} x{scale:g}: {len(split):,} images, {len(split.boxes):,} boxes")
        print(f"  index {seconds:.1f} s ({cpu:.1f} of CPU), peak {peak:,.0f} MB, cache {size:,.0f} MB")
        print(f"  reopen {again:.2f} s ({again_cpu:.2f} of CPU)")
        print(f"  a worker that reads it all grows by {in_new_process(worker_growth, split):.1f} MB", flush=True)
        if scale <= LARGEST_PEER_SCALE:
            write_coco(folder / "peer.json", scale, points if form == "coco" else 0)
            peer, peer_cpu, peer_peak, _ = in_new_process(timed, load_with_pycocotools, folder / "peer.json")
            print(
                f"  pycocotools, which opens no image: {peer:.1f} s ({peer_cpu:.1f} of CPU), peak {peer_peak:,.0f} MB"
            )
            print(f"  CPU ratio to it: index {cpu / peer_cpu:.2f}, reopen {again_cpu / peer_cpu:.2f}")
            print(f"  memory ratio to it: {peak / peer_peak:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--scales", nargs="+", type=float, default=[1], help="sizes, in multiples of COCO train2017")
    parser.add_argument("--points", type=int, default=24, help="points in each COCO polygon; 0 for none")
    arguments = parser.parse_args()
    for form in arguments.formats:
        for scale in arguments.scales:
            measure(form, scale, arguments.points)


if __name__ == "__main__":
    main()
