"""Holds out validation images when a dataset has none, and finds images that are in two splits (data leakage)."""

import hashlib
import os
import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from mindyolo.data.datasets.discovery.folder_names import fold, stem
from mindyolo.data.datasets.discovery.fs_snapshot import FileTree, file_stamp
from mindyolo.data.datasets.index import Index
from mindyolo.data.datasets.problems import Findings
from mindyolo.data.datasets.sources import AnnotationSource, Source, kind_of
from mindyolo.data.image_file import MAX_IMAGE_BYTES
from mindyolo.errors import InputError
from mindyolo.io.text import read_bytes

HELD_OUT_SHARE = 0.1

_LARGE_SPLIT = 20_000
_JSON_BYTES_PER_IMAGE = 2000
_LIST_BYTES_PER_IMAGE = 40
_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-f]+$")  # Roboflow's augmented copies of a photo differ only in this


def _name_hash(path: str) -> float:
    """A number from 0 to 1 that depends only on the image's name."""
    name = fold(stem(os.path.basename(path)))
    name = _ROBOFLOW_COPY.sub("", name)
    digest = hashlib.sha256(name.encode()).digest()
    return int.from_bytes(digest[:6], "big") / 2**48


def held_out(index: Index) -> np.ndarray:
    """(N,) bool: the images to use for validation; none when the split is too small.

    An image's name alone decides, so adding images or moving the dataset moves no training image into validation.
    Weights depend on this rule: changing it would have old ones scored on their own training images.
    """
    hashes = np.array([_name_hash(index.path(image)) for image in range(len(index))])
    labelled = hashes[np.diff(index.arrays["starts"]) > 0]
    if len(np.unique(labelled)) < 2:
        return np.zeros(len(index), bool)
    # In a very small set, each side still gets an image with boxes.
    chosen = (hashes < HELD_OUT_SHARE) | (hashes == labelled.min())
    return chosen & (hashes != labelled.max())


def is_large(tree: FileTree, sources: Sequence[Source]) -> bool:
    """Whether a split has more than about _LARGE_SPLIT images, estimated without reading it."""
    images = 0
    for source in sources:
        if isinstance(source, AnnotationSource):
            images += file_stamp(source.file)[0] // _JSON_BYTES_PER_IMAGE
        else:
            images += sum(len(tree.images(folder)) for folder in source.folders)
            images += file_stamp(source.list_file)[0] // _LIST_BYTES_PER_IMAGE
    return images > _LARGE_SPLIT


def _content_digest(path: str) -> bytes:
    try:
        return hashlib.sha256(read_bytes(path, MAX_IMAGE_BYTES)).digest()
    except InputError:
        return os.fsencode(path)


def _shared_images(first: Index, second: Index) -> dict[str, str]:
    """For each image of `second` that is also in `first`, its path in `first`."""
    first_signatures = first.arrays["signatures"]
    second_signatures = second.arrays["signatures"]
    in_first = {first.path(image): image for image in np.flatnonzero(np.isin(first_signatures, second_signatures))}
    in_second = {second.path(image): image for image in np.flatnonzero(np.isin(second_signatures, first_signatures))}

    # Only files with the same signature under another path need to be read in full.
    uncertain = {second_signatures[image] for path, image in in_second.items() if path not in in_first}
    by_digest = {
        _content_digest(path): path for path, image in in_first.items() if first_signatures[image] in uncertain
    }
    shared = {}
    for path in in_second:
        original = path if path in in_first else by_digest.get(_content_digest(path))
        if original:
            shared[path] = original
    return shared


def report_overlaps(indexes: dict[str, Index], findings: Findings) -> None:
    """Report images that are in two kinds of split, as the same file or as a copy under any name."""
    for first_key, second_key in combinations(indexes, 2):
        if kind_of(first_key) == kind_of(second_key):
            continue
        for path, original in _shared_images(indexes[first_key], indexes[second_key]).items():
            copy_of = "" if original == path else f", as {original}"
            message = f"it is also in {first_key}{copy_of}, which makes the scores too high."
            findings.add("overlap", message, path, split=second_key)
