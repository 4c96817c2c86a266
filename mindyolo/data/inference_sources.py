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
_READER_THREADS = 4
Source = Path | Video | np.ndarray


@dataclass(frozen=True)
class Frame:
    pixels: np.ndarray
    """(height, width, 3) uint8 BGR, upright."""
    source: int
    """Its position among the sources."""
    number: int | None = None
    """In a video, from 0."""


def path_of(source: Source) -> Path | None:
    if isinstance(source, Video):
        return source.path
    return source if isinstance(source, Path) else None


def _is_media(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES) and not name.startswith(".")


def _media_in(folder: Path) -> Iterator[Path]:
    """The images and videos in a folder, at any depth."""
    seen = set()
    for top, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(top)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(top, name) for name in sorted(names) if _is_media(name))


def _files(written: str) -> list[Path]:
    """The files that a path or pattern means. Images drawn by an earlier prediction are skipped, unless asked for."""
    path = Path(written).expanduser()
    if "://" in written:
        scheme = written.partition("://")[0]
        raise InputError(f"A source must be on this machine, not at a {scheme}:// address. Copy it here.")
    if not written or not (os.path.exists(path) or glob.has_magic(written)):
        can_list = os.access(path.parent, os.R_OK) and path.parent.is_dir()
        neighbours = os.listdir(path.parent) if can_list else []
        hint = suggest(path.name, neighbours) or " Give an image, a video, a folder or a pattern."
        raise InputError(f"The source '{written}' does not exist.{hint}")
    if path.is_file():
        return [path]

    matches = [str(path)] if path.exists() else sorted(glob.glob(str(path), recursive=True))
    found: list[Path] = []
    for match in map(Path, matches):
        if match.is_dir():
            found += _media_in(match)
        elif _is_media(match.name):
            found.append(match)
    if DRAWN_FOLDER not in path.parts:
        found = [file for file in found if DRAWN_FOLDER not in file.parts]
    if not found:
        verb = "holds" if path.exists() else "matches"
        raise InputError(f"{written} {verb} no image or video. Check the path.")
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
    height, width = image.shape[:2]
    without_alpha = np.atleast_3d(image)[..., :3]
    return np.broadcast_to(without_alpha, (height, width, 3)).copy()


def _probe(path: Path | np.ndarray) -> Source | InputError:
    """The source, or why it cannot be used."""
    if isinstance(path, np.ndarray):
        return path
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
    with ThreadPoolExecutor(_READER_THREADS) as pool:
        probed = list(pool.map(_probe, entries.values()))
    usable = [each for each in probed if not isinstance(each, InputError)]
    errors = {key: each for key, each in zip(entries, probed, strict=True) if isinstance(each, InputError)}
    for key, error in errors.items():
        if key in named or not usable:
            raise error
    if not usable:
        raise InputError("Name what to predict on: images, videos, folders or patterns.")
    for error in errors.values():
        logger.warning("Left out %s", error)
    return usable, list(map(str, errors.values()))


def frame_count(sources: Sequence[Source]) -> int:
    return sum(source.frames if isinstance(source, Video) else 1 for source in sources)


def read_frames(sources: Sequence[Source], skipped: list[str]) -> Iterator[Frame]:
    """All frames in order. Threads decode a few images ahead. An image that fails to decode is added to `skipped`."""

    def read(position: int, source: Path | np.ndarray) -> Frame:
        pixels = read_image(str(source)) if isinstance(source, Path) else source
        return Frame(pixels, position)

    def finished_frames(keep_pending: int) -> Iterator[Frame]:
        while len(pending) > keep_pending:
            try:
                yield pending.popleft().result()
            except ImageError as error:
                if len(sources) == 1:
                    raise
                logger.warning("Left out %s", error)
                skipped.append(str(error))

    pending: deque[Future[Frame]] = deque()
    with ThreadPoolExecutor(_READER_THREADS) as pool:
        for position, source in enumerate(sources):
            if isinstance(source, Video):
                yield from finished_frames(keep_pending=0)
                for number, pixels in enumerate(source.read()):
                    yield Frame(pixels, position, number)
            else:
                yield from finished_frames(keep_pending=_READER_THREADS)
                pending.append(pool.submit(read, position, source))
        yield from finished_frames(keep_pending=0)
