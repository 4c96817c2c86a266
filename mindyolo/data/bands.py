"""Images that are not plain 8-bit colour: their layout, their raw values, and the mapping of those to 8-bit BGR.

A band is one channel of one page. Bands are numbered through the pages: all channels of the first, then of the next.
"""

import logging
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageSequence

from mindyolo.config.pixels import EACH_IMAGE, PixelMapping

MAX_RAW_BYTES = 1 << 31
_MAX_PAGES = 1024
_PNG_DEPTH_OFFSET = 24
_NOT_BANDS = ("PALETTE", "SEPARATED", "YCBCR", "CIELAB")  # TIFF's colour models whose samples need a conversion


class BandError(ValueError):
    """Why an image cannot be mapped. It completes "PATH: ..."."""


class Layout(NamedTuple):
    """What an image's header says about its values."""

    dtype: str = "uint8"
    channels: int = 3
    """Of one page."""
    pages: int = 1

    @property
    def bands(self) -> int:
        return self.channels * self.pages

    @property
    def is_deep(self) -> bool:
        return self.dtype != "uint8"

    @property
    def is_plain(self) -> bool:
        """Whether its usual conversion to 8-bit colour can lose nothing."""
        return not self.is_deep and self.pages == 1 and self.channels in (1, 3)

    def describe(self) -> str:
        """Such as "floating-point" or "16-bit"."""
        dtype = np.dtype(self.dtype)
        if dtype.kind == "f":
            return "floating-point"
        return f"{'signed ' if dtype.kind == 'i' else ''}{8 * dtype.itemsize}-bit"


def _check_size(raw_bytes: int) -> None:
    if raw_bytes > MAX_RAW_BYTES:
        raise BandError(f"its pixels are over the limit of {MAX_RAW_BYTES >> 20:,} MB; cut it into tiles")


class Tiff:
    """The pages of a TIFF file that have the size and type of its first. Thumbnails and overviews are left out."""

    def __init__(self, file: BinaryIO) -> None:
        import tifffile  # which takes a tenth of a second

        logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its warnings name no file
        file.seek(0)
        pages = tifffile.TiffFile(file, name="image.tif").pages
        first = pages.first
        self._pages = [
            page.aspage() for page in pages[:_MAX_PAGES] if page.shape == first.shape and page.dtype == first.dtype
        ]
        self.size = (int(first.imagewidth), int(first.imagelength))
        """Width and height as stored."""
        self.orientation = int(first.tags.valueof("Orientation", 1))
        self.has_bands = getattr(first.photometric, "name", "") not in _NOT_BANDS and first.bitspersample >= 8
        """False where the stored samples are not the image's channels, as in a palette."""
        self._can_decompress = (
            first.compression in tifffile.TIFF.DECOMPRESSORS and first.predictor in tifffile.TIFF.UNPREDICTORS
        )
        self.layout = Layout(pages=len(self._pages))
        if self.has_bands:
            self.layout = Layout(np.dtype(first.dtype).name, int(first.samplesperpixel), len(self._pages))

    def read(self) -> np.ndarray:
        """(height, width, bands), as stored."""
        _check_size(sum(page.nbytes for page in self._pages))
        width, height = self.size
        if not self._can_decompress:
            raise BandError("its compression needs one more package; run `pip install imagecodecs`")
        bands = []
        for page in self._pages:
            values = page.asarray(squeeze=False, maxworkers=1)  # (separate channels, depth, height, width, channels)
            bands.append(np.moveaxis(values[:, 0], 0, 2).reshape(height, width, -1))
        return np.concatenate(bands, axis=2)


def _channels_of(image: Image.Image) -> int:
    return 3 if image.mode in ("P", "CMYK", "YCbCr") else len(image.getbands())


def pillow_layout(image: Image.Image, head: bytes) -> Layout:
    """Of an image that is not a TIFF. `head` is the start of its file. An MPO's further pictures are previews."""
    is_deep = image.format == "PNG" and head[_PNG_DEPTH_OFFSET] == 16
    pages = 1 if image.format == "MPO" else min(getattr(image, "n_frames", 1), _MAX_PAGES)
    return Layout("uint16" if is_deep else "uint8", _channels_of(image), pages)


def pillow_bands(image: Image.Image, layout: Layout) -> np.ndarray:
    """(height, width, bands) of an 8-bit image."""
    _check_size(image.width * image.height * layout.bands)
    mode = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}[layout.channels]
    frames = zip(ImageSequence.Iterator(image), range(layout.pages), strict=False)
    return np.dstack([np.asarray(frame.convert(mode)) for frame, _ in frames])


def in_file_order(pixels: np.ndarray) -> np.ndarray:
    """(height, width, bands) from an array as OpenCV gives it, whose three or four channels begin with blue."""
    pixels = np.atleast_3d(pixels)
    channels = pixels.shape[2]
    return pixels[..., [2, 1, 0, 3][:channels]] if channels in (3, 4) else pixels


def chosen_bands(values: np.ndarray, layout: Layout, mapping: PixelMapping) -> np.ndarray:
    """The one or three bands that the network sees. By default: the first page's colours, or its first channel."""
    if not mapping.bands or layout.bands == 1:
        return values[..., : 3 if layout.channels >= 3 else 1]
    return values[..., [band - 1 for band in mapping.bands]]


def check_mapping(layout: Layout, mapping: PixelMapping) -> None:
    if np.dtype(layout.dtype).kind not in "uif":
        raise BandError(f"its pixels are of the type {layout.dtype}; save it with whole or floating-point numbers")
    if layout.dtype not in ("uint8", "uint16") and not mapping.pixel_range:
        raise BandError(
            f"its {layout.describe()} pixels have no fixed range; give the lowest and the highest value, as in "
            f"--data.pixel_range 0,1, or pass --data.pixel_range {EACH_IMAGE}"
        )
    available = 3 if layout.bands == 1 else layout.bands  # a grey image is a colour image of three equal channels
    if max(mapping.bands, default=0) > available:
        raise BandError(f"data.bands names band {max(mapping.bands)}, but the image has only {layout.bands}")


def to_8_bits(values: np.ndarray, mapping: PixelMapping) -> np.ndarray:
    """round(255 * (value - low) / (high - low)), cut to 0..255. NaN becomes 0."""
    if values.dtype == np.uint8:
        return values
    if not mapping.pixel_range:
        return (values >> 8).astype(np.uint8)
    values = values.astype(np.float32 if values.itemsize <= 2 else np.float64)
    if isinstance(mapping.pixel_range, list):
        low, high = mapping.pixel_range
    else:
        finite = values[np.isfinite(values)]
        low = float(finite.min()) if finite.size else 0.0
        high = float(finite.max()) if finite.size else 0.0
    scale = 255 / (high - low) if high > low else 0.0
    shifted = np.nan_to_num(values.clip(low, high) - low)
    return np.rint(shifted * scale).astype(np.uint8)


def to_bgr(values: np.ndarray, layout: Layout, mapping: PixelMapping) -> np.ndarray:
    """From (height, width, bands) to (height, width, 3) uint8 BGR."""
    check_mapping(layout, mapping)
    chosen = np.ascontiguousarray(to_8_bits(chosen_bands(values, layout, mapping), mapping))
    return cv2.cvtColor(chosen, cv2.COLOR_RGB2BGR if chosen.shape[2] == 3 else cv2.COLOR_GRAY2BGR)
