"""Says what the mapping to 8-bit colour loses of a set of images, and which flag would keep it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mindyolo.config.pixels import EACH_IMAGE, PixelMapping
from mindyolo.data.bands import Layout, chosen_bands, to_8_bits
from mindyolo.data.image_file import ImageError
from mindyolo.data.images import probe_image, read_bands, read_image

_LAYOUTS_DECODED = 6
_IMAGES_DECODED = 16  # of each
_SAMPLED_SIDE = 256
_TAILS = (0.1, 99.9)  # percentiles, which leave out dead and hot pixels
_FEW_LEVELS = 64  # of 256
_MANY = 0.25  # of the images, or of the values


class _Sampled(NamedTuple):
    path: str
    layout: Layout
    values: np.ndarray | None
    """Some pixels of every band. None where reading those needs a package that is not installed."""
    seen: np.ndarray
    """Some of the 8-bit values that the network gets."""


def _thinned(pixels: np.ndarray) -> np.ndarray:
    step = max(max(pixels.shape[:2]) // _SAMPLED_SIDE, 1)
    return pixels[::step, ::step].copy()


def _sample(path: str, mapping: PixelMapping) -> _Sampled:
    try:
        values, layout = read_bands(path)
    except ImageError:
        return _Sampled(path, probe_image(path, mapping).layout, None, _thinned(read_image(path, mapping=mapping)))
    values = _thinned(values)
    return _Sampled(path, layout, values, to_8_bits(chosen_bands(values, layout, mapping), mapping))


def _levels(images: Sequence[_Sampled]) -> tuple[float, float]:
    """The darkest and the brightest 8-bit value that the network gets."""
    darkest, brightest = np.percentile(np.concatenate([each.seen.ravel() for each in images]), _TAILS).round()
    return darkest, brightest


def _raw_values(images: Sequence[_Sampled], mapping: PixelMapping) -> np.ndarray:
    parts = [chosen_bands(each.values, each.layout, mapping).ravel() for each in images if each.values is not None]
    values = np.concatenate([*parts, np.zeros(0)])
    return values[np.isfinite(values)]


def _is_made_flat(image: _Sampled, mapping: PixelMapping) -> bool:
    darkest, brightest = _levels([image])
    values = _raw_values([image], mapping)
    was_flat = len(values) > 0 and values.min() == values.max()
    return brightest - darkest < _FEW_LEVELS and not was_flat


def _advice(values: np.ndarray, offer_range: bool = True) -> str:
    stretch = f"--data.pixel_range {EACH_IMAGE} to stretch each image to 8 bits."
    bounds = [float(f"{bound:.5g}") for bound in np.percentile(values, _TAILS)] if len(values) else [0.0, 0.0]
    if not offer_range or bounds[0] >= bounds[1]:
        return f"Pass {stretch}"
    return f"Pass {PixelMapping(pixel_range=bounds).as_flags()} to use all 8 bits, or {stretch}"


def _depth_losses(deep: Sequence[_Sampled], mapping: PixelMapping) -> Iterator[tuple[str, str]]:
    """Each image is judged by itself, so that a few with a wide range do not hide the others."""
    if not deep or mapping.pixel_range == EACH_IMAGE:
        return
    kind = f"{deep[0].layout.describe()} images, such as this one,"
    flat = [each for each in deep if _is_made_flat(each, mapping)]
    if len(flat) >= _MANY * len(deep):
        darkest, brightest = _levels(flat)
        one_range_helps = len(flat) == len(deep) and brightest - darkest < _FEW_LEVELS
        advice = _advice(_raw_values(flat, mapping), one_range_helps)
        darkest, brightest = _levels(flat[:1])
        yield flat[0].path, f"{kind} become nearly flat in 8 bits (values {darkest:.0f} to {brightest:.0f}). {advice}"
        return
    values = _raw_values(deep, mapping)
    if isinstance(mapping.pixel_range, list) and len(values):
        cut_off = np.mean((values < mapping.pixel_range[0]) | (values > mapping.pixel_range[1]))
        if cut_off > _MANY:
            yield deep[0].path, f"{kind} have {cut_off:.0%} of their values outside data.pixel_range. {_advice(values)}"


def _unused_bands(image: _Sampled) -> str:
    """What the default mapping leaves out. A channel of one value, such as an opaque alpha, holds nothing."""
    layout = image.layout
    if layout.pages > 1:
        return f"it has {layout.pages} pages or frames, and only the first is used."
    used = 3 if layout.channels >= 3 else 1
    if layout.channels == used:
        return ""
    if image.values is not None and (image.values[..., used:] == image.values[0, 0, used:]).all():
        return ""
    which = "three are" if used == 3 else "is"
    return f"it has {layout.channels} channels, and only the first {which} used."


def pixel_warnings(unusual: Mapping[Layout, Sequence[str]], mapping: PixelMapping) -> list[tuple[str, str]]:
    """Each warning, with an image that shows it. `unusual` has the images whose layout is not plain.

    A few images of each of the commonest layouts are decoded.
    """
    spread: list[str] = []
    for paths in sorted(unusual.values(), key=len, reverse=True)[:_LAYOUTS_DECODED]:
        spread += paths[:: max(len(paths) // _IMAGES_DECODED, 1)][:_IMAGES_DECODED]
    sampled = []
    for path in spread:
        with contextlib.suppress(ImageError):  # it is reported where it is used
            sampled.append(_sample(path, mapping))
    warnings = list(_depth_losses([each for each in sampled if each.layout.is_deep], mapping))
    if mapping.bands:
        return warnings
    by_loss: dict[str, _Sampled] = {}
    for image in sampled:
        by_loss.setdefault(_unused_bands(image), image)
    by_loss.pop("", None)
    for loss, image in by_loss.items():
        same = "1,2,3" if image.layout.channels >= 3 else "1"
        advice = f"data.bands chooses among its {image.layout.bands} bands; --data.bands {same} keeps this choice."
        warnings.append((image.path, f"{loss} {advice}"))
    return warnings
