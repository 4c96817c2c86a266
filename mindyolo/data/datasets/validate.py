"""Check a draft against its images, and turn it into flat arrays in a stable order."""

import json
import os
from itertools import pairwise

import numpy as np

from mindyolo.data.datasets.coordinates import Frames, settle_frames
from mindyolo.data.datasets.discovery.fs_snapshot import Tree, map_files
from mindyolo.data.datasets.problems import MAX_LISTED
from mindyolo.data.datasets.ragged import owners_of, pack_texts, select_outlines, starts_of
from mindyolo.data.datasets.raw_annotations import RawAnnotations
from mindyolo.data.images import ImageError, ImageInfo, probe_image

MAX_UNUSABLE_SHARE = 0.1  # of a split's images; a single bad image never stops a run

_THINNEST = 1e-3  # pixels
_ROUNDING = 0.5  # pixels by which a box may cross the edge without being reported
_ENOUGH = 10  # boxes, to judge a whole split by


def _probe_images(tree: Tree, draft: RawAnnotations) -> list[ImageInfo | None]:
    def probe(number: int) -> ImageInfo | ImageError:
        tree.watch(draft.images[number].path)
        try:
            return probe_image(draft.images[number].path)
        except ImageError as error:
            return error

    infos: list[ImageInfo | None] = [None] * len(draft.images)
    found = [number for number, image in enumerate(draft.images) if image.found]
    for number, result in zip(found, map_files(probe, found, "Checking images"), strict=True):
        if isinstance(result, ImageInfo):
            infos[number] = result
        elif isinstance(result.__cause__, FileNotFoundError):
            draft.findings.add("missing_image", "there is no such image, or it is a dead link.", result.path)
        else:
            tree.note_failure(result)
            draft.findings.add("unreadable_image", f"{result.cause}.", result.path)
    return infos


def _order_images(draft: RawAnnotations, usable: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The usable images by source and then by name, and those names: their paths below the source's common folder."""
    order: list[int] = []
    names: list[str] = []
    for start, end in pairwise([*draft.source_starts, len(draft.images)]):
        paths = sorted((draft.images[number].path, number) for number in range(start, end) if usable[number])
        if paths:
            cut = len(os.path.commonpath([os.path.dirname(paths[at][0]) for at in (0, -1)]).rstrip("/")) + 1
            order += [number for _, number in paths]
            names += [path[cut:] for path, _ in paths]
    return np.array(order, np.int64), names


def _check_usable_share(draft: RawAnnotations, usable: np.ndarray) -> None:
    total = len(usable)
    bad = int((~usable).sum())
    if not total and not draft.findings.errors():
        draft.findings.add("bad_split", "there are no images.")
    elif total and (bad == total or bad > max(1, MAX_UNUSABLE_SHARE * total)):
        words = {"missing_image": "missing", "unreadable_image": "unreadable", "wrong_size": "of the wrong size"}
        counts = ", ".join(f"{n:,} {word}" for kind, word in words.items() if (n := draft.findings.counts["", kind]))
        first = next(problem for problem in draft.findings.problems if problem.kind in words)
        message = f"{bad:,} of the {total:,} images cannot be used ({counts}), "
        draft.findings.add("bad_split", f"{message}which is over the limit of {MAX_UNUSABLE_SHARE:.0%}. First: {first}")


class _Boxes:
    """The rows of the usable images, in the images' order, on their way from stated values to clean pixels."""

    def __init__(self, draft: RawAnnotations, frames: Frames, rows: np.ndarray) -> None:
        self._draft = draft
        self._rows = rows
        self.owners = np.asarray(draft.owners)[rows]
        self.classes = np.asarray(draft.classes)[rows]
        self._stated = np.asarray(draft.rows.boxes).reshape(-1, 4)[rows]
        corners = self._stated.copy().reshape(-1, 2, 2)
        for corner in (0, 1):
            frames.move(corners[:, corner], self.owners)
        self._whole = np.sort(corners, axis=1).reshape(-1, 4)
        self._limits = np.tile(frames.sizes[self.owners], 2)
        self.pixels = self._whole.clip(0, self._limits).astype(np.float32) + 0  # adding 0 turns -0.0 into 0.0

    def _report(self, kind: str, chosen: np.ndarray, fault: str) -> None:
        draft = self._draft
        names = list(self._draft.names)
        positions = np.flatnonzero(chosen)
        for at in positions[:MAX_LISTED]:
            image = draft.images[self.owners[at]]
            corners = ", ".join(f"{value:.6g}" for value in (self._whole if image.normalised else self._stated)[at])
            message = f"the '{names[self.classes[at]]}' box ({corners}) of {os.path.basename(image.path)} {fault}."
            draft.findings.add(kind, message, image.label_file, draft.rows.lines[self._rows[at]])
        if len(positions) > MAX_LISTED:
            draft.findings.counts["", kind] += len(positions) - MAX_LISTED

    def _duplicates(self, among: np.ndarray) -> np.ndarray:
        crowd = np.asarray(self._draft.rows.crowd)[self._rows]
        identity = self.owners.astype(np.int64) << 32 | self.classes.astype(np.int64) << 2 | crowd << 1 | among
        keys = np.column_stack([self.pixels.view(np.int64), identity])
        order = np.lexsort(keys.T)
        repeated = np.zeros(len(order), bool)
        repeated[order[1:]] = (np.diff(keys[order], axis=0) == 0).all(axis=1)
        return repeated & among

    def _check_convention(self, empty: np.ndarray) -> None:
        """Stop when nearly every box is odd in the same way, since the numbers then mean something else."""
        if not len(empty):
            return
        image = self._draft.images[self.owners[0]]
        stated = self._stated
        sides = stated[:, 2:] - stated[:, :2]
        written = (stated[:, :2] + stated[:, 2:]) / 2 if image.normalised else stated[:, :2]
        outside = ((self._whole - self._limits)[:, 2:] > 0.05 * self._limits[:, 2:]).any(axis=1)
        outside |= (self._whole[:, :2] < -0.05 * self._limits[:, :2]).any(axis=1)
        fault = ""
        if not image.normalised and self._whole.max() < 2 and self._limits.min() >= 16 and not empty.all():
            fault = "every box lies within the first two pixels, as if given from 0 to 1. This format needs pixels"
        elif len(empty) >= _ENOUGH and empty.mean() > 0.5:
            fault = f"{empty.mean():.0%} of the boxes are empty or outside their image. Check the order of the numbers"
        elif len(empty) >= _ENOUGH and (sides >= written).all() and outside.mean() > 0.2:
            fault = "the boxes look like corners (x1, y1, x2, y2), but their last two numbers must be width and height"
        if fault:
            self._draft.findings.add("bad_label", f"{fault}.", image.label_file)

    def keep(self) -> np.ndarray:
        """Report what is wrong, and return which rows stay."""
        flat = (self._stated[:, 2:] <= self._stated[:, :2]).any(axis=1)
        empty = flat | (self.pixels[:, 2:] - self.pixels[:, :2] < _THINNEST).any(axis=1)
        duplicate = self._duplicates(~empty)
        kept = ~empty & ~duplicate
        self._check_convention(empty)
        self._report("empty_box", flat, "has a width or height of zero or less")
        self._report("empty_box", empty & ~flat, "has no area inside the image")
        self._report("duplicate_box", duplicate, "is there twice")
        self._report("clipped_box", kept & (abs(self._whole - self.pixels) > _ROUNDING).any(axis=1), "crosses the edge")
        return kept


def _outlines(draft: RawAnnotations, frames: Frames, rows: np.ndarray, owners: np.ndarray) -> dict[str, np.ndarray]:
    stated = {name: np.asarray(getattr(draft.rows, name)) for name in ("outline_starts", "point_starts")}
    arrays = select_outlines({**stated, "points": np.asarray(draft.rows.points).reshape(-1, 2)}, rows)
    outline_owners = owners[owners_of(arrays["outline_starts"])]
    frames.move(arrays["points"], np.repeat(outline_owners, np.diff(arrays["point_starts"])))
    return arrays


def clean(tree: Tree, draft: RawAnnotations) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return an index's arrays (see `Index`) and its images' names. Problems are added to the draft's findings."""
    infos = _probe_images(tree, draft)
    owners = np.asarray(draft.owners)
    rows = np.flatnonzero(owners >= 0)
    frames = settle_frames(draft, infos, np.asarray(draft.rows.boxes).reshape(-1, 4)[rows], owners[rows])
    _check_usable_share(draft, frames.usable)
    order, names = _order_images(draft, frames.usable)
    places = np.zeros(len(infos), np.int64)
    places[order] = np.arange(len(order))
    rows = rows[frames.usable[owners[rows]]]
    rows = rows[np.argsort(places[owners[rows]], kind="stable")]

    boxes = _Boxes(draft, frames, rows)
    kept = boxes.keep()
    rows = rows[kept]
    owners = boxes.owners[kept]
    pixels = boxes.pixels[kept]
    areas = np.asarray(draft.rows.areas)[rows] * frames.scales[owners].prod(axis=1)
    images = [draft.images[number] for number in order]
    ids = [json.dumps(name if image.id is None else image.id) for name, image in zip(names, images, strict=True)]
    arrays = {
        **pack_texts("paths", [image.path for image in images]),
        **pack_texts("ids", ids),
        "sizes": frames.sizes[order],
        "signatures": np.array([info.signature if info else 0 for info in infos], np.int64)[order],
        "starts": starts_of(np.bincount(places[owners], minlength=len(order))),
        "boxes": pixels,
        "classes": boxes.classes[kept].astype(np.int32),
        "crowd": np.asarray(draft.rows.crowd)[rows].astype(bool),
        "difficult": np.asarray(draft.rows.difficult)[rows].astype(bool),
        "areas": np.where(areas > 0, areas, (pixels[:, 2:] - pixels[:, :2]).prod(axis=1)).astype(np.float32),
        **_outlines(draft, frames, rows, owners),
    }
    return arrays, names
