"""Keep training and evaluation images apart: hold some out when there are none, and find those that are in both."""

import hashlib
import os
import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from mindyolo.data.datasets.discovery.folder_names import fold, stem
from mindyolo.data.datasets.discovery.fs_snapshot import Tree, stamp
from mindyolo.data.datasets.index import Index
from mindyolo.data.datasets.problems import Findings
from mindyolo.data.datasets.sources import CocoSource, Source, kind_of
from mindyolo.data.images import MAX_IMAGE_BYTES
from mindyolo.errors import InputError
from mindyolo.io.text import read_bytes

HELD_OUT_SHARE = 0.1

_LARGE = 20_000
_JSON_BYTES_PER_IMAGE = 2000
_LIST_BYTES_PER_IMAGE = 40
_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-f]+$")  # Roboflow's augmented copies of a photo differ only in this


def _lot(path: str) -> float:
    name = _ROBOFLOW_COPY.sub("", fold(stem(os.path.basename(path))))
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6], "big") / 2**48


def held_out(index: Index) -> np.ndarray:
    """(N,) bool: the images that serve for validation; none when the split is too small to spare any.

    An image's name alone decides, so adding images or moving the dataset takes no trained image into validation.
    Weights depend on this rule: changing it would have old ones scored on their own training images.
    """
    lots = np.array([_lot(index.path(image)) for image in range(len(index))])
    labelled = lots[np.diff(index.arrays["starts"]) > 0]
    if len(np.unique(labelled)) < 2:
        return np.zeros(len(index), bool)
    # In a very small set, each side still gets an image with boxes.
    return ((lots < HELD_OUT_SHARE) | (lots == labelled.min())) & (lots != labelled.max())


def is_large(tree: Tree, sources: Sequence[Source]) -> bool:
    """Whether a split has more than about _LARGE images, judged without reading it."""
    images = 0
    for source in sources:
        if isinstance(source, CocoSource):
            images += stamp(source.file)[0] // _JSON_BYTES_PER_IMAGE
        else:
            images += sum(len(tree.images(folder)) for folder in source.folders)
            images += stamp(source.list_file)[0] // _LIST_BYTES_PER_IMAGE
    return images > _LARGE


def _content(path: str) -> bytes:
    try:
        return hashlib.sha256(read_bytes(path, MAX_IMAGE_BYTES)).digest()
    except InputError:
        return os.fsencode(path)


def report_overlaps(indexes: dict[str, Index], findings: Findings) -> None:
    """Report images that are in two kinds of split, as the same file or as a copy under any name."""
    for (first_key, first), (key, second) in combinations(indexes.items(), 2):
        if kind_of(first_key) == kind_of(key):
            continue
        signatures = first.arrays["signatures"], second.arrays["signatures"]
        paths = {first.path(image): image for image in np.flatnonzero(np.isin(*signatures))}
        alike = {second.path(image): image for image in np.flatnonzero(np.isin(signatures[1], signatures[0]))}
        # Only files with a like signature under another path need to be read in full.
        doubtful = {signatures[1][image] for path, image in alike.items() if path not in paths}
        contents = {_content(path): path for path, image in paths.items() if signatures[0][image] in doubtful}
        for path in alike:
            other = path if path in paths else contents.get(_content(path))
            if other:
                same = "" if other == path else f", as {other}"
                findings.add("overlap", f"it is also in {first_key}{same}, which flatters the scores.", path, 0, key)
