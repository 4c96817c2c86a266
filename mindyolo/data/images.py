"""Reads image files. Every image is rotated upright by the EXIF orientation in its header."""

import contextlib
import functools
import io
import math
import os
import zlib
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import Image

from mindyolo.config.pixels import DEFAULT_MAPPING, PixelMapping
from mindyolo.data import bands
from mindyolo.data.bands import BandError, Layout, Tiff
from mindyolo.data.image_file import (
    MAX_IMAGE_BYTES,
    MAX_PIXELS,
    ORIENTATIONS,
    TOO_LARGE,
    ImageError,
    check_complete,
    decode_with_pillow,
    decoding,
    exif_orientation,
    open_with_pillow,
    pillow_warnings_ignored,
    tiff_orientation,
)

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff", ".dng", ".gif")
_OPENCV_FORMATS = ("JPEG", "MPO", "PNG", "BMP", "WEBP")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEAD_BYTES = 32
_SAMPLE_BYTES = 2048
_JPEG_SHRINK_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


class ImageInfo(NamedTuple):
    """An image's upright size in pixels, and the EXIF orientation that makes it so."""

    width: int
    height: int
    orientation: int
    signature: int
    """A checksum of the file's length and three samples of it: equal for copies, and rarely for other files."""
    layout: Layout


def _unreadable(path: str, error: OSError) -> ImageError:
    if isinstance(error, FileNotFoundError):
        return ImageError(path, "the image file is gone; put it back, or run the command again without it")
    return ImageError(path, f"the file cannot be read ({error.strerror})")


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swap, mirror_x, mirror_y = ORIENTATIONS[orientation]
    if swap:
        pixels = cv2.transpose(pixels)
    if mirror_x and mirror_y:
        pixels = cv2.flip(pixels, -1)
    elif mirror_x:
        pixels = cv2.flip(pixels, 1)
    elif mirror_y:
        pixels = cv2.flip(pixels, 0)
    return pixels


class _Image:
    """An open image file. Pillow reads its header, and for a TIFF tifffile does too, since Pillow knows few layouts."""

    def __init__(self, file: BinaryIO, length: int, path: str) -> None:
        if length > MAX_IMAGE_BYTES:
            raise ImageError(path, f"the file is over the limit of {MAX_IMAGE_BYTES >> 20:,} MB for an image")
        self._file = file
        self._length = length
        self._path = path
        self._head = file.read(_HEAD_BYTES)
        self._tiff = None
        if self._head.startswith(_TIFF_STARTS):
            with contextlib.suppress(Exception):  # Pillow then says what is wrong
                self._tiff = Tiff(file)
        if self._tiff and math.prod(self._tiff.size) > MAX_PIXELS:
            raise ImageError(path, TOO_LARGE)
        self._image: Image.Image | None = None
        try:
            self._image = open_with_pillow(file, length, path)
        except ImageError:
            if not (self._tiff and self._tiff.has_bands):
                raise
        if self._image is None:
            self.orientation = self._tiff.orientation if self._tiff and self._tiff.orientation in ORIENTATIONS else 1
        elif self._image.format in _OPENCV_FORMATS:
            self.orientation = exif_orientation(self._image)
            check_complete(self._image, file, length, path)
        else:
            self.orientation = tiff_orientation(self._image)  # before the decoding, which applies and removes the tag

    @functools.cached_property
    def layout(self) -> Layout:
        if self._tiff:
            return self._tiff.layout
        assert self._image is not None
        with decoding(self._path):
            return bands.pillow_layout(self._image, self._head)

    def _content(self) -> np.ndarray:
        self._file.seek(0)
        return np.frombuffer(self._file.read(), np.uint8)

    def raw_bands(self) -> np.ndarray:
        """(height, width, bands) values as they are stored, not yet turned upright."""
        with decoding(self._path):
            if self._tiff and self._tiff.has_bands:
                return self._tiff.read()
            assert self._image is not None
            if self.layout.is_deep:
                return bands.in_file_order(cv2.imdecode(self._content(), cv2.IMREAD_UNCHANGED))
            if self._image.format == "TIFF" and self.orientation != 1:
                raise BandError("data.bands cannot be used on a rotated TIFF of this colour mode; save it as RGB")
            return bands.pillow_bands(self._image, self.layout)

    def _needs_mapping(self, mapping: PixelMapping) -> bool:
        if self._image is None or mapping.bands:
            return True
        if not (self._tiff or mapping.pixel_range):
            return False  # the usual case, which so never asks for the layout
        return self.layout.is_deep and (bool(mapping.pixel_range) or self.layout.dtype != "uint16")

    def decode(self, mapping: PixelMapping, shrink: int = 1) -> np.ndarray:
        if self._needs_mapping(mapping):
            with decoding(self._path):
                bands.check_mapping(self.layout, mapping)
                return _upright(bands.to_bgr(self.raw_bands(), self.layout, mapping), self.orientation)
        image = self._image
        assert image is not None
        if image.format not in _OPENCV_FORMATS:
            return decode_with_pillow(image, self._path)
        mode = _JPEG_SHRINK_FLAGS[shrink] if image.format in ("JPEG", "MPO") else cv2.IMREAD_COLOR
        try:
            pixels = cv2.imdecode(self._content(), mode | cv2.IMREAD_IGNORE_ORIENTATION)
        except cv2.error:
            pixels = None
        if pixels is None:
            pixels = decode_with_pillow(image, self._path)
        return _upright(pixels, self.orientation)

    def upright_size(self, mapping: PixelMapping) -> tuple[int, int]:
        """Width and height. A format whose end does not show that it is whole is decoded."""
        if self._image is None or self._image.format not in _OPENCV_FORMATS:
            height, width, _ = self.decode(mapping).shape
            return width, height
        with decoding(self._path):
            bands.check_mapping(self.layout, mapping)
        swaps_axes = ORIENTATIONS[self.orientation][0]
        return self._image.size[::-1] if swaps_axes else self._image.size


@pillow_warnings_ignored()
def probe_image(path: str, mapping: PixelMapping = DEFAULT_MAPPING) -> ImageInfo:
    """Measure an image and check that it is complete, from a few KB of it where the format allows."""
    try:
        with open(path, "rb") as file:
            length = os.fstat(file.fileno()).st_size
            image = _Image(file, length, path)
            layout = image.layout
            width, height = image.upright_size(mapping)
            checksum = 0
            for offset in (0, length // 2, max(0, length - _SAMPLE_BYTES)):
                file.seek(offset)
                checksum = zlib.crc32(file.read(_SAMPLE_BYTES), checksum)
    except OSError as error:
        raise _unreadable(path, error) from error
    signature = length << 32 | checksum
    return ImageInfo(width, height, image.orientation, signature, layout)


def _read_whole(path: str) -> _Image:
    try:
        with open(path, "rb") as disk:
            length = os.fstat(disk.fileno()).st_size
            data = disk.read() if length <= MAX_IMAGE_BYTES else b""
    except OSError as error:
        raise _unreadable(path, error) from error
    return _Image(io.BytesIO(data), length, path)


@pillow_warnings_ignored()
def read_image(path: str, shrink: int = 1, mapping: PixelMapping = DEFAULT_MAPPING) -> np.ndarray:
    """Return the upright image as (H, W, 3) uint8 BGR.

    A `shrink` of 2, 4 or 8 divides a JPEG's sides as it is decoded, which is quicker. Other formats ignore it.
    """
    return _read_whole(path).decode(mapping, shrink)


@pillow_warnings_ignored()
def read_bands(path: str) -> tuple[np.ndarray, Layout]:
    """All of an image's (height, width, bands) values, as they are stored."""
    image = _read_whole(path)
    return image.raw_bands(), image.layout
