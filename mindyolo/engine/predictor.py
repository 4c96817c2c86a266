"""Finds the objects in a stream of images, a batch at a time."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mindyolo.data.collate import place_image
from mindyolo.data.inference_sources import Frame
from mindyolo.data.transforms.sample import Colour
from mindyolo.engine.inference import Forward
from mindyolo.tasks.detect import tiles
from mindyolo.tasks.detect.nms import detect


@dataclass
class Predictor:
    forward: Forward
    size: int
    batch_size: int
    thresholds: tuple[float, float | None]
    """`detect`'s."""
    rgb: bool
    colour: Colour
    tile: int = 0
    """A tile's side in the image's pixels; 0 for no tiles."""
    tile_overlap: float = 0.0
    _batched: bool = False

    def _views(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[tiles.Window], tiles.Window]]:
        for frame in frames:
            height, width = frame.pixels.shape[:2]
            windows = tiles.windows(width, height, self.tile or max(width, height), self.tile_overlap)
            yield from ((frame, windows, window) for window in windows)

    def _outputs(self, images: np.ndarray, count: int) -> Iterable[np.ndarray]:
        """Only two shapes are ever compiled: a few images go one by one, and a last short batch is padded."""
        self._batched |= count == self.batch_size
        if self._batched and count > 1:
            return self.forward(images)[:count]
        return (self.forward(images[slot : slot + 1])[0] for slot in range(count))

    def __call__(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, np.ndarray]]:
        """Each frame, in order, with its (detections, 6) x1, y1, x2, y2, score, class, in its own pixels."""
        views = self._views(frames)
        found = []
        while batch := list(itertools.islice(views, self.batch_size)):
            images = np.zeros((self.batch_size, 3, self.size, self.size), np.uint8)
            placements = [
                place_image(frame.pixels[top:bottom, left:right], planes, self.rgb, self.colour)
                for (frame, _, (left, top, right, bottom)), planes in zip(batch, images, strict=False)
            ]
            outputs = self._outputs(images, len(batch))
            for (frame, windows, window), placement, output in zip(batch, placements, outputs, strict=True):
                rows = detect(output, *self.thresholds, self.forward.has_objectness)
                rows[:, :4] = placement.to_original(rows[:, :4]) + np.tile(window[:2], 2)
                found.append(rows[(rows[:, 2:4] > rows[:, :2]).all(axis=1)])  # one in the padding has no area left
                if len(found) == len(windows):
                    yield frame, tiles.merge(found, windows)
                    found = []
