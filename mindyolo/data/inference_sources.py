"""What to predict on: image and video files, folders and patterns of them, and images in memory."""

import glob
import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from mindyolo.data.images import IMAGE_SUFFIXES, ImageError, decode_with_pillow, probe_image, read_image
from mindyolo.data.video import VIDEO_SUFFIXES, Video, probe_video
from mindyolo.errors import InputError, suggest

logger = logging.getLogger(__name__)
DRAWN_FOLDER = "detect_results"  # upstream's name
_READERS = 4
Source = Path | Video | np.ndarray


@dataclass(frozen=True)
class Frame:
    pixels: np.ndarray
    """(height, width, 3) uint8 BGR, upright."""
    source: int
    """Its place among the sources."""
    number: int | None = None
    """In a video, from 0."""


def path_of(source: Source) -> Path | None:
    return source.path if isinstance(source, Video) else source if isinstance(source, Path) else None


def _is_media(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES) and not name.startswith(".")


def _inside(folder: Path) -> Iterator[Path]:
    """At any depth."""
    seen = set()
    for top, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(top)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(top, name) for name in sorted(names) if _is_media(name))


def _files(written: str) -> list[Path]:
    """Without the drawings of an earlier prediction, unless those are asked for."""
    path = Path(written).expanduser()
    if "://" in written:
        raise InputError(
            f"A source must be on this machine, not at a {written.partition('://')[0]}:// address. Copy it here."
        )
    if not written or not (os.path.exists(path) or glob.has_magic(written)):
        near = (
            suggest(path.name, os.listdir(path.parent))
            if os.access(path.parent, os.R_OK) and path.parent.is_dir()
            else ""
        )
        raise InputError(
            f"The source '{written}' does not exist.{near or ' Give an image, a video, a folder or a pattern.'}"
        )
    if path.is_file():
        return [path]
    matches = [path] if path.exists() else map(Path, sorted(glob.glob(str(path), recursive=True)))
    found = [file for each in matches for file in (_inside(each) if each.is_dir() else [each] * _is_media(each.name))]
    found = [file for file in found if DRAWN_FOLDER in path.parts or DRAWN_FOLDER not in file.parts]
    if not found:
        raise InputError(f"{written} {'holds' if path.exists() else 'matches'} no image or video. Check the path.")
    return found


def _in_memory(image: Any) -> np.ndarray:
    if isinstance(image, Image.Image):
        return decode_with_pillow(ImageOps.exif_transpose(image) or image, "A Pillow image")
    if not isinstance(image, np.ndarray):
        raise InputError(f"A source cannot be a {type(image).__name__}. Give a path, a NumPy array or a Pillow image.")
    if image.dtype != np.uint8 or not image.size or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(
            f"An image array must be uint8 (height, width, 3) BGR, as OpenCV reads it, not {image.dtype} {image.shape}."
        )
    return np.broadcast_to(np.atleast_3d(image)[..., :3], (*image.shape[:2], 3)).copy()


def _probe(path: Path) -> Source | InputError:
    try:
        if path.suffix.lower() in VIDEO_SUFFIXES:
            return probe_video(path)
        probe_image(str(path))
    except InputError as error:
        return error
    return path


def find_sources(given: Any) -> tuple[list[Source], list[str]]:
    """The usable sources in order, and why others were left out. A file that is named by itself must be usable."""
    several = isinstance(given, Iterable) and not isinstance(given, str | np.ndarray)
    entries: dict[object, Path | np.ndarray] = {}
    named = set()
    for number, each in enumerate(given if several else [given]):
        if isinstance(each, str | os.PathLike):
            entries |= {os.path.abspath(path): path for path in _files(os.fspath(each))}
            named.add(os.path.abspath(os.path.expanduser(each)))
        else:
            entries[number] = _in_memory(each)
    with ThreadPoolExecutor(_READERS) as pool:
        probed = list(pool.map(lambda entry: _probe(entry) if isinstance(entry, Path) else entry, entries.values()))
    usable = [each for each in probed if not isinstance(each, InputError)]
    faults = {key: each for key, each in zip(entries, probed, strict=True) if isinstance(each, InputError)}
    for key, fault in faults.items():
        if key in named or not usable:
            raise fault
    if not usable:
        raise InputError("Name what to predict on: images, videos, folders or patterns.")
    for fault in faults.values():
        logger.warning("Left out %s", fault)
    return usable, list(map(str, faults.values()))


def frame_count(sources: Sequence[Source]) -> int:
    return sum(source.frames if isinstance(source, Video) else 1 for source in sources)


def read_frames(sources: Sequence[Source], skipped: list[str]) -> Iterator[Frame]:
    """In order. Threads decode a few images ahead. Damage that shows only then is added to `skipped`."""

    def read(place: int, source: Path | np.ndarray) -> Frame:
        return Frame(read_image(str(source)) if isinstance(source, Path) else source, place)

    def deliver(ahead: int) -> Iterator[Frame]:
        while len(pending) > ahead:
            try:
                yield pending.popleft().result()
            except ImageError as error:
                if len(sources) == 1:
                    raise
                logger.warning("Left out %s", error)
                skipped.append(str(error))

    pending: deque[Future[Frame]] = deque()
    with ThreadPoolExecutor(_READERS) as pool:
        for place, source in enumerate(sources):
            yield from deliver(0 if isinstance(source, Video) else _READERS)
            if isinstance(source, Video):
                yield from (Frame(pixels, place, number) for number, pixels in enumerate(source.read()))
            else:
                pending.append(pool.submit(read, place, source))
        yield from deliver(0)
