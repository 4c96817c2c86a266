"""Carry coordinates from the frame that an annotation states to the pixels of the upright image."""

from dataclasses import dataclass

import numpy as np

from mindyolo.data.datasets.raw_annotations import DraftImage, RawAnnotations
from mindyolo.data.images import ORIENTATIONS, ImageInfo


@dataclass
class Frames:
    """For each of N images: scale by `scales` (N, 2), then do `turns` (N, 3; see ORIENTATIONS) within `sizes`."""

    sizes: np.ndarray
    scales: np.ndarray
    turns: np.ndarray
    usable: np.ndarray

    def move(self, points: np.ndarray, owners: np.ndarray) -> None:
        """Turn (P, 2) stated points of the images `owners` (P,) into upright pixels, in place."""
        if (self.scales != 1).any():
            for axis in (0, 1):
                points[:, axis] *= self.scales[:, axis].astype(points.dtype)[owners]
        turned = np.flatnonzero(self.turns.any(axis=1)[owners])
        turns = self.turns[owners[turned]]
        sizes = self.sizes[owners[turned]]
        swapped = np.where(turns[:, :1], points[turned, ::-1], points[turned])
        points[turned] = np.where(turns[:, 1:], sizes - swapped, swapped)


def _same_shape(stated: tuple[float, float], size: tuple[int, int]) -> bool:
    """Whether one is the other resized, allowing for a side that was rounded."""
    small, large = sorted([stated, size])
    return abs(large[1] * small[0] / large[0] - small[1]) <= max(1.0, 0.005 * small[1])


def _settle(draft: RawAnnotations, frames: Frames, number: int, info: ImageInfo, reach: np.ndarray) -> None:
    """Decide what an image's boxes mean when it is not the size they were made for. `reach` is their greatest x, y."""
    image: DraftImage = draft.images[number]
    assert image.size is not None
    stated = image.size
    size = (info.width, info.height)
    said = f"{image.label_file} says {stated[0]:g}x{stated[1]:g}, but the image is {size[0]}x{size[1]}"
    if not reach.any():
        return
    if (reach > np.array(stated) * 1.02 + 1).any() and (reach <= np.array(size) + 1).all():
        draft.findings.add("resized_image", f"{said}. Its boxes fit only the image, and are kept as given.", image.path)
    elif _same_shape(stated, size):
        frames.scales[number] = np.divide(size, stated)
        draft.findings.add("resized_image", f"{said}. Its boxes are scaled with it.", image.path)
    elif ORIENTATIONS[info.orientation][0] and _same_shape(stated, size[::-1]):
        frames.scales[number] = np.divide(size[::-1], stated)
        frames.turns[number] = ORIENTATIONS[info.orientation]
        draft.findings.add("turned_image", f"{said} after its EXIF rotation. Its boxes are turned with it.", image.path)
    else:
        frames.usable[number] = False
        message = f"{said}, so it is unclear where the boxes lie. Restore the image, or correct the stated size."
        draft.findings.add("wrong_size", message, image.path)


def settle_frames(
    draft: RawAnnotations, infos: list[ImageInfo | None], boxes: np.ndarray, owners: np.ndarray
) -> Frames:
    """The frames of a draft's images. `boxes` (M, 4) are as stated, and `owners` (M,) are their images."""
    count = len(infos)
    sizes = np.array([info[:2] if info else (0, 0) for info in infos], np.int32).reshape(count, 2)
    normalised = np.array([image.normalised for image in draft.images], bool)
    frames = Frames(sizes, np.where(normalised[:, None], sizes, 1.0), np.zeros((count, 3), bool), sizes[:, 0] > 0)
    odd = [
        (number, info)
        for number, (image, info) in enumerate(zip(draft.images, infos, strict=True))
        if info and image.size and image.size != info[:2]
    ]
    if odd:
        reach = np.zeros((count, 2))
        np.maximum.at(reach, owners, boxes[:, 2:])
        for number, info in odd:
            _settle(draft, frames, number, info, reach[number])
    return frames
