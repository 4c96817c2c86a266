"""Converts annotation coordinates to pixels of the upright image, which may have been resized or EXIF-rotated."""

from dataclasses import dataclass

import numpy as np

from mindyolo.data.datasets.raw_annotations import RawAnnotations
from mindyolo.data.image_file import ORIENTATIONS
from mindyolo.data.images import ImageInfo


@dataclass
class CoordinateMaps:
    """How to convert the annotation coordinates of each of N images: scale them, then apply an orientation."""

    sizes: np.ndarray
    """(N, 2) width and height of the upright image."""
    scales: np.ndarray
    """(N, 2) factors for x and y."""
    orientations: np.ndarray
    """(N, 3) bool: swap the axes, mirror x, mirror y, as in ORIENTATIONS."""
    usable: np.ndarray
    """(N,) bool: False for an image that cannot be read, or that does not fit its annotation."""

    def to_pixels(self, points: np.ndarray, owners: np.ndarray) -> None:
        """Convert (P, 2) points of the images `owners` (P,), in place."""
        if (self.scales != 1).any():
            for axis in (0, 1):
                points[:, axis] *= self.scales[:, axis].astype(points.dtype)[owners]
        rotated = np.flatnonzero(self.orientations.any(axis=1)[owners])
        orientations = self.orientations[owners[rotated]]
        sizes = self.sizes[owners[rotated]]
        swapped = np.where(orientations[:, :1], points[rotated, ::-1], points[rotated])
        points[rotated] = np.where(orientations[:, 1:], sizes - swapped, swapped)


def _same_aspect_ratio(stated: tuple[float, float], size: tuple[int, int]) -> bool:
    """Whether one is the other resized, allowing for a side that was rounded."""
    small, large = sorted([stated, size])
    expected_height = large[1] * small[0] / large[0]
    return abs(expected_height - small[1]) <= max(1.0, 0.005 * small[1])


def _resolve_size_mismatch(
    raw: RawAnnotations, maps: CoordinateMaps, number: int, info: ImageInfo, extent: np.ndarray
) -> None:
    """Handle an image whose size is not the one in its annotation. `extent` is the largest x and y of its boxes."""
    if not extent.any():
        return
    image = raw.images[number]
    assert image.size is not None
    stated = image.size
    size = (info.width, info.height)
    mismatch = f"{image.label_file} says {stated[0]:g}x{stated[1]:g}, but the image is {size[0]}x{size[1]}"
    outside_stated_size = (extent > np.array(stated) * 1.02 + 1).any()
    inside_image = (extent <= np.array(size) + 1).all()
    swaps_axes = ORIENTATIONS[info.orientation][0]
    if outside_stated_size and inside_image:
        message = f"{mismatch}. Its boxes fit only the image, and are kept as given."
        raw.findings.add("resized_image", message, image.path)
    elif _same_aspect_ratio(stated, size):
        maps.scales[number] = np.divide(size, stated)
        raw.findings.add("resized_image", f"{mismatch}. Its boxes are scaled with it.", image.path)
    elif swaps_axes and _same_aspect_ratio(stated, size[::-1]):
        maps.scales[number] = np.divide(size[::-1], stated)
        maps.orientations[number] = ORIENTATIONS[info.orientation]
        message = f"{mismatch} after its EXIF rotation. Its boxes are rotated with it."
        raw.findings.add("turned_image", message, image.path)
    else:
        maps.usable[number] = False
        message = f"{mismatch}, so it is unclear where the boxes are. Restore the image, or correct the stated size."
        raw.findings.add("wrong_size", message, image.path)


def coordinate_maps(
    raw: RawAnnotations, infos: list[ImageInfo | None], boxes: np.ndarray, owners: np.ndarray
) -> CoordinateMaps:
    """The conversions for all images. `boxes` (M, 4) are as annotated, and `owners` (M,) are their images."""
    count = len(infos)
    sizes = np.array([info[:2] if info else (0, 0) for info in infos], np.int32).reshape(count, 2)
    normalised = np.array([image.normalised for image in raw.images], bool)
    maps = CoordinateMaps(
        sizes=sizes,
        scales=np.where(normalised[:, None], sizes, 1.0),
        orientations=np.zeros((count, 3), bool),
        usable=sizes[:, 0] > 0,
    )
    mismatched = [
        (number, info)
        for number, (image, info) in enumerate(zip(raw.images, infos, strict=True))
        if info and image.size and image.size != info[:2]
    ]
    if mismatched:
        extents = np.zeros((count, 2))
        np.maximum.at(extents, owners, boxes[:, 2:])
        for number, info in mismatched:
            _resolve_size_mismatch(raw, maps, number, info, extents[number])
    return maps
