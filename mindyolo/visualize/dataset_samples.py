"""A sheet of sample images with their boxes drawn: the quickest proof that labels were read as they were meant."""

import numpy as np

from mindyolo.data.datasets import Dataset, Split
from mindyolo.visualize.annotator import COLUMNS, Annotator, ground_truth_boxes, image_of, sheet_of

TILES = 16


def choose_samples(split: Split, count: int) -> list[int]:
    """Images that show the rarest classes, for half of the count, and then others spread over the split."""
    per_class = np.bincount(split.classes)
    present, first_rows = np.unique(split.classes, return_index=True)
    rarest = first_rows[np.argsort(per_class[present], kind="stable")][: count // 2]
    chosen = (np.searchsorted(split.starts, rarest, side="right") - 1).tolist()
    spread = np.linspace(0, len(split) - 1, min(count, len(split))).round().astype(int).tolist()
    return sorted(list(dict.fromkeys(chosen + spread))[:count])


def draw_samples(dataset: Dataset, annotator: Annotator) -> bytes:
    """The sheet as a JPEG file, with samples of every split; empty when there is no image."""
    splits = {key: split for key, split in dataset.splits.items() if len(split)}
    each = max(1, min(COLUMNS, TILES // max(1, len(splits))))
    counts = [max(each, TILES - each * (len(splits) - 1))] + [each] * len(splits)  # the first gets the rest
    tiles = []
    for (key, split), count in zip(splits.items(), counts, strict=False):
        for image in choose_samples(split, count):
            pixels, name = image_of(split, image)
            tiles.append(annotator.tile(pixels, ground_truth_boxes(split, image), f"{key}: {name}"))
    return sheet_of(tiles)
