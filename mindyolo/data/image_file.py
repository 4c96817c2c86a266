"""Opens and checks an image file with Pillow, within our limits. Every failure names the file and the cause."""

import contextlib
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import BinaryIO, TypeVar, cast

import cv2
import numpy as np
from PIL import ExifTags, Image

from mindyolo.data.bands import BandError
from mindyolo.errors import InputError
from mindyolo.runtime.out_of_memory import is_out_of_memory

MAX_PIXELS = 16384 * 16384
MAX_IMAGE_BYTES = 1 << 30

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")  # recognised by content, whatever the suffix
_PILLOW_MODULES = re.compile(r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)$")
TOO_LARGE = f"the image is over the limit of {MAX_PIXELS:,} pixels; cut it into tiles"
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


@contextlib.contextmanager
def pillow_warnings_ignored() -> Iterator[None]:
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


def exif_orientation(image: Image.Image) -> int:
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


def tiff_orientation(image: Image.Image) -> int:
    value = getattr(image, "tag_v2", {}).get(ExifTags.Base.Orientation)
    return int(value) if value in ORIENTATIONS else 1


def _is_not_the_files_fault(error: Exception) -> bool:
    return is_out_of_memory(error) or (isinstance(error, OSError) and bool(error.errno))


def open_with_pillow(file: BinaryIO, length: int, path: str) -> Image.Image:
    file.seek(0)
    try:
        image = _with_our_pixel_limit(lambda: Image.open(file, formats=_FORMATS))
    except Image.DecompressionBombError:
        raise ImageError(path, TOO_LARGE) from None
    except Exception as error:  # Pillow's parsers raise many types
        if _is_not_the_files_fault(error):
            raise
        file.seek(0)
        if file.read(23) == b"version https://git-lfs":
            raise ImageError(path, "this is a Git LFS pointer, not the image; run `git lfs pull`") from None
        cause = "the file is not a whole JPEG, PNG, BMP, WebP, TIFF or GIF image" if length else "the file is empty"
        raise ImageError(path, cause) from None
    if image.width * image.height > MAX_PIXELS:
        raise ImageError(path, TOO_LARGE)
    return image


@contextlib.contextmanager
def decoding(path: str) -> Iterator[None]:
    """Turns a decoder's failure into an ImageError."""
    try:
        yield
    except BandError as error:
        raise ImageError(path, str(error)) from None
    except ImageError:
        raise
    except Exception as error:  # the decoders raise many types
        if _is_not_the_files_fault(error):
            raise
        raise ImageError(path, "the image is truncated or damaged; copy it again") from None


def _load(image: Image.Image, path: str) -> None:
    with decoding(path):
        _with_our_pixel_limit(image.load)


def _has_expected_end(image_format: str | None, head: bytes, tail: bytes, length: int) -> bool:
    """Whether a PNG has its end chunk, or a WebP or BMP has the length that its header states."""
    if image_format == "PNG":
        return b"IEND" in tail
    if image_format == "WEBP":
        return int.from_bytes(head[4:8], "little") + 8 == length
    return image_format == "BMP" and int.from_bytes(head[2:6], "little") == length


def check_complete(image: Image.Image, file: BinaryIO, length: int, path: str) -> None:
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


@pillow_warnings_ignored()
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
