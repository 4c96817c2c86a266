"""Reads image files. Every image is rotated upright by the EXIF orientation in its header."""

import contextlib
import functools
import io
import math
import os
import re
import threading
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple, TypeVar, cast

import cv2
import numpy as np
from PIL import ExifTags, Image

from mindyolo.config.pixels import DEFAULT_MAPPING, PixelMapping
from mindyolo.data import bands
from mindyolo.data.bands import BandError, Layout, Tiff
from mindyolo.errors import InputError
from mindyolo.runtime.out_of_memory import is_out_of_memory

MAX_PIXELS = 16384 * 16384
MAX_IMAGE_BYTES = 1 << 30
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff", ".dng", ".gif")

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")  # recognised by content, whatever the suffix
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
_PILLOW_MODULES = re.compile(r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)$")
_TOO_LARGE = f"the image is over the limit of {MAX_PIXELS:,} pixels; cut it into tiles"
_PIXEL_LIMIT_LOCK = threading.Lock()

Result = TypeVar("Result")

ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
"""What each EXIF orientation does to the stored pixels, in order: swap the axes, mirror x, mirror y."""


class ImageError(InputError):
    """An image file that cannot be used."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}."


class ImageInfo(NamedTuple):
    """An image's upright size in pixels, and the EXIF orientation that makes it so."""

    width: int
    height: int
    orientation: int
    signature: int
    """A checksum of the file's length and three samples of it: equal for copies, and rarely for other files."""
    layout: Layout


@contextlib.contextmanager
def _pillow_warnings_ignored() -> Iterator[None]:
    """Pillow's warnings about odd EXIF blocks and large images name no file, so they are hidden while we read one.

    `warnings.catch_warnings` is not safe in threads. Adding and removing one entry of the filter list is.
    """
    filters = cast(list[object], warnings.filters)
    entry = ("ignore", None, Warning, _PILLOW_MODULES, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # another thread has reset the filters
            filters.remove(entry)


def _with_our_pixel_limit(call: Callable[[], Result]) -> Result:
    """Run a Pillow call. Pillow's pixel limit is global and lower than ours, so it is raised only for a huge image."""
    with contextlib.suppress(Image.DecompressionBombError):
        return call()
    with _PIXEL_LIMIT_LOCK:
        original = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
        try:
            return call()
        finally:
            Image.MAX_IMAGE_PIXELS = original


def _orientation(image: Image.Image) -> int:
    # Not `getexif`, which decodes a whole PNG to look for a late tag, and also obeys XMP.
    if "exif" not in image.info:
        return 1
    exif = Image.Exif()
    try:
        exif.load(image.info["exif"])
        value = exif.get(ExifTags.Base.Orientation)
    except Exception:  # a damaged EXIF block fails in many ways, and the pixels are still good
        return 1
    return int(value) if value in ORIENTATIONS else 1


def _tiff_orientation(image: Image.Image) -> int:
    value = getattr(image, "tag_v2", {}).get(ExifTags.Base.Orientation)
    return int(value) if value in ORIENTATIONS else 1


def _is_not_the_files_fault(error: Exception) -> bool:
    return is_out_of_memory(error) or (isinstance(error, OSError) and bool(error.errno))


def _open_with_pillow(file: BinaryIO, length: int, path: str) -> Image.Image:
    file.seek(0)
    try:
        image = _with_our_pixel_limit(lambda: Image.open(file, formats=_FORMATS))
    except Image.DecompressionBombError:
        raise ImageError(path, _TOO_LARGE) from None
    except Exception as error:  # Pillow's parsers raise many types
        if _is_not_the_files_fault(error):
            raise
        file.seek(0)
        if file.read(23) == b"version https://git-lfs":
            raise ImageError(path, "this is a Git LFS pointer, not the image; run `git lfs pull`") from None
        cause = "the file is not a whole JPEG, PNG, BMP, WebP, TIFF or GIF image" if length else "the file is empty"
        raise ImageError(path, cause) from None
    if image.width * image.height > MAX_PIXELS:
        raise ImageError(path, _TOO_LARGE)
    return image


def _load(image: Image.Image, path: str) -> None:
    try:
        _with_our_pixel_limit(image.load)
    except Exception as error:
        if _is_not_the_files_fault(error):
            raise
        raise ImageError(path, "the image is truncated or damaged; copy it again") from None


def _has_expected_end(image_format: str | None, head: bytes, tail: bytes, length: int) -> bool:
    """Whether a PNG has its end chunk, or a WebP or BMP has the length that its header states."""
    if image_format == "PNG":
        return b"IEND" in tail
    if image_format == "WEBP":
        return int.from_bytes(head[4:8], "little") + 8 == length
    return image_format == "BMP" and int.from_bytes(head[2:6], "little") == length


def _check_complete(image: Image.Image, file: BinaryIO, length: int, path: str) -> None:
    """Refuse a truncated file, decoding it only when its end is not as expected. `image` has just been opened."""
    pixels_start = file.tell()
    file.seek(0)
    head = file.read(8)
    file.seek(max(0, length - 16))
    tail = file.read()
    if image.format in ("JPEG", "MPO"):
        # The search starts after the header, whose thumbnail has an end marker of its own.
        file.seek(pixels_start)
        if tail.endswith(b"\xff\xd9") or b"\xff\xd9" in file.read():
            return
        if not any(tail):  # a download that reserved its space, which would decode as grey
            raise ImageError(path, "the image is truncated and padded with zeros; copy it again")
    elif _has_expected_end(image.format, head, tail, length):
        return
    _load(image, path)


@_pillow_warnings_ignored()
def decode_with_pillow(image: Image.Image, path: str) -> np.ndarray:
    """Return (H, W, 3) uint8 BGR. Pillow turns a TIFF upright as it loads it."""
    _load(image, path)
    if image.mode.startswith("I;16"):
        top_bits = (np.asarray(image) >> 8).astype(np.uint8)
        return cv2.cvtColor(top_bits, cv2.COLOR_GRAY2BGR)
    try:
        return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
    except ValueError:
        raise ImageError(path, f"its colour mode {image.mode} is not supported; save it as RGB") from None


def _unreadable(path: str, error: OSError) -> ImageError:
    if isinstance(error, FileNotFoundError):
        return ImageError(path, "the image file is gone; put it back, or run again to index the dataset without it")
    return ImageError(path, f"the file cannot be read ({error.strerror})")


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swap, mirror_x, mirror_y = ORIENTATIONS.get(orientation, ORIENTATIONS[1])
    if swap:
        pixels = cv2.transpose(pixels)
    if mirror_x and mirror_y:
        pixels = cv2.flip(pixels, -1)
    elif mirror_x:
        pixels = cv2.flip(pixels, 1)
    elif mirror_y:
        pixels = cv2.flip(pixels, 0)
    return pixels


class _ImageFile:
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
            raise ImageError(path, _TOO_LARGE)
        self._image: Image.Image | None = None
        try:
            self._image = _open_with_pillow(file, length, path)
        except ImageError:
            if not (self._tiff and self._tiff.has_bands):
                raise
        if self._image is None:
            self.orientation = self._tiff.orientation if self._tiff and self._tiff.orientation in ORIENTATIONS else 1
        elif self._image.format in _OPENCV_FORMATS:
            self.orientation = _orientation(self._image)
            _check_complete(self._image, file, length, path)
        else:
            self.orientation = _tiff_orientation(self._image)  # before the decoding, which applies and removes the tag

    @functools.cached_property
    def layout(self) -> Layout:
        if self._tiff:
            return self._tiff.layout
        assert self._image is not None
        with self._decoding():
            return bands.pillow_layout(self._image, self._head)

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except BandError as error:
            raise ImageError(self._path, str(error)) from None
        except ImageError:
            raise
        except Exception as error:  # the decoders raise many types
            if _is_not_the_files_fault(error):
                raise
            raise ImageError(self._path, "the image is truncated or damaged; copy it again") from None

    def _content(self) -> np.ndarray:
        self._file.seek(0)
        return np.frombuffer(self._file.read(), np.uint8)

    def raw_bands(self) -> np.ndarray:
        """(height, width, bands) values as they are stored, not yet turned upright."""
        with self._decoding():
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
            with self._decoding():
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
        with self._decoding():
            bands.check_mapping(self.layout, mapping)
        swaps_axes = ORIENTATIONS[self.orientation][0]
        return self._image.size[::-1] if swaps_axes else self._image.size


@_pillow_warnings_ignored()
def probe_image(path: str, mapping: PixelMapping = DEFAULT_MAPPING) -> ImageInfo:
    """Measure an image and check that it is complete, from a few KB of it where the format allows."""
    try:
        with open(path, "rb") as file:
            length = os.fstat(file.fileno()).st_size
            image = _ImageFile(file, length, path)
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


def _read_whole(path: str) -> _ImageFile:
    try:
        with open(path, "rb") as disk:
            length = os.fstat(disk.fileno()).st_size
            data = disk.read() if length <= MAX_IMAGE_BYTES else b""
    except OSError as error:
        raise _unreadable(path, error) from error
    return _ImageFile(io.BytesIO(data), length, path)


@_pillow_warnings_ignored()
def read_image(path: str, shrink: int = 1, mapping: PixelMapping = DEFAULT_MAPPING) -> np.ndarray:
    """Return the upright image as (H, W, 3) uint8 BGR.

    A `shrink` of 2, 4 or 8 divides a JPEG's sides as it is decoded, which is quicker. Other formats ignore it.
    """
    return _read_whole(path).decode(mapping, shrink)


@_pillow_warnings_ignored()
def read_bands(path: str) -> tuple[np.ndarray, Layout]:
    """All of an image's (height, width, bands) values, as they are stored."""
    image = _read_whole(path)
    return image.raw_bands(), image.layout
