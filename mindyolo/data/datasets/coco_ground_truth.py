"""A list of images can have a COCO file beside it, as COCO itself has in upstream's layout.

That file has crowd regions and mask areas, which YOLO text lacks and published figures depend on. It is the
evaluation truth only when it has the same images and boxes as the list and its labels.
"""

import os
from collections.abc import Sequence

import numpy as np

from mindyolo.data.datasets.cache import Cache
from mindyolo.data.datasets.discovery.folder_names import stem
from mindyolo.data.datasets.index import Index
from mindyolo.data.datasets.problems import Findings
from mindyolo.data.datasets.ragged import owners_of
from mindyolo.data.datasets.sources import CocoSource, ImageSource, Source

MAX_DIFFERING_SHARE = 0.01  # of the images; converters drop the odd sliver of a box
_TOLERANCE = 2.0  # pixels; a polygon's hull is not quite its stated box


def companion_of(sources: Sequence[Source], kind: str) -> CocoSource | None:
    """The COCO file that may describe an evaluation split."""
    source = sources[0]
    if kind == "train" or len(sources) > 1 or not isinstance(source, ImageSource) or not source.list_file:
        return None
    folder, name = os.path.split(source.list_file)
    names = [
        f"instances_{stem(name)}.json",
        "instances_val2017.json" if kind == "val" else f"image_info_{stem(name)}.json",
    ]
    files = filter(os.path.isfile, (os.path.join(folder, "annotations", name) for name in names))
    return next((CocoSource(source.root, kind, file, list_file=source.list_file) for file in files), None)


def _differing_images(labels: Index, coco: Index, classes: np.ndarray) -> int:
    """Count the images where some class differs in its number of boxes or their mean corners."""
    plain = ~coco.arrays["crowd"]
    owners = np.concatenate([owners_of(labels.arrays["starts"]), owners_of(coco.arrays["starts"])[plain]])
    numbers = np.concatenate([labels.arrays["classes"], classes[coco.arrays["classes"][plain]]])
    boxes = np.concatenate([labels.arrays["boxes"], coco.arrays["boxes"][plain]])
    signs = np.where(np.arange(len(owners)) < len(labels.arrays["boxes"]), 1.0, -1.0)
    keys, groups, counts = np.unique(owners.astype(np.int64) << 32 | numbers, return_inverse=True, return_counts=True)
    differs = np.bincount(groups, signs) != 0
    for corner in boxes.T:
        differs |= abs(np.bincount(groups, signs * corner)) > _TOLERANCE * counts / 2
    return len(np.unique(keys[differs] >> 32))


def choose_truth(cache: Cache, labels: Index, companion: CocoSource, findings: Findings, split: str) -> Index:
    """The companion's index, with the labels' class names, if it describes the same data; else `labels`."""
    if labels.findings().errors():
        return labels
    coco = cache.index([companion])
    by_name = set(coco.box_counts()) <= set(labels.names) and labels.naming == "listed"
    differing = 0
    if errors := coco.findings().errors():
        fault = "it has none of the listed images" if errors[0].kind == "bad_split" else f"of an error ({errors[0]})"
    elif not np.array_equal(coco.arrays["paths"], labels.arrays["paths"]):
        fault = f"it describes {len(coco):,} of the {len(labels):,} listed images"
    elif not labels.facts["formats"]:
        fault = ""
    else:
        positions = {name: at for at, name in enumerate(labels.names)}
        classes = [positions.get(name, 0) if by_name else at for at, name in enumerate(coco.names)]
        differing = _differing_images(labels, coco, np.array(classes, np.int64))
        fault = f"its boxes differ from theirs in {differing:,} images"
        fault = fault if differing > MAX_DIFFERING_SHARE * len(labels) else ""
    if fault:
        findings.add("unused_file", f"the label files are scored, not this, because {fault}.", companion.file, 0, split)
        return labels
    if not by_name and labels.naming == "listed":
        coco.names = [*labels.names, *coco.names[len(labels.names) :]][: len(coco.names)]
    but = f" (the label files differ in {differing:,} images)" if differing else ""
    findings.add("truth", f"it describes the listed images, so it is what is scored{but}.", companion.file, 0, split)
    return coco
