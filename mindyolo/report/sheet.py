"""A sheet of sample images with their boxes drawn: the quickest proof that labels were read as they were meant."""

import colorsys
import io
import math
import os

import cv2
import numpy as np
from PIL import Image, ImageDraw

from mindyolo.data.dataset import Dataset, Split
from mindyolo.data.images import ImageError, read_image
from mindyolo.report.fonts import Font, Fonts, printable

TILES, COLUMNS = 16, 4
TILE, CAPTION, GAP = 400, 22, 6  # pixels

_BACKGROUND, _INK = (32, 33, 36), (232, 234, 237)


def class_colour(number: int) -> tuple[int, ...]:
    """A light RGB colour; steps of the golden angle keep neighbouring classes far apart in hue."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + number * 0.381966) % 1, 0.55, 1))


def choose_samples(split: Split, count: int) -> list[int]:
    """Images that show the rarest classes, for half of the count, and then others spread over the split."""
    per_class = np.bincount(split.classes)
    present, first_rows = np.unique(split.classes, return_index=True)
    rarest = first_rows[np.argsort(per_class[present], kind="stable")][: count // 2]
    chosen = (np.searchsorted(split.starts, rarest, side="right") - 1).tolist()
    spread = np.linspace(0, len(split) - 1, min(count, len(split))).round().astype(int).tolist()
    return sorted(list(dict.fromkeys(chosen + spread))[:count])


class Sheet:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._fonts = Fonts(13)
        self._labels: dict[int, tuple[str, Font]] = {}
        self.undrawn: list[str] = []
        """Class names that no installed font has. Their boxes show the class number."""

    def _label(self, number: int) -> tuple[str, Font]:
        if number not in self._labels:
            name = printable(self._dataset.names[number])[:30]
            font = self._fonts.find(name)
            self._labels[number] = (name, font) if font else (f"class {number}", self._fonts.default)
            self.undrawn += [] if font else [name]
        return self._labels[number]

    def _draw_boxes(self, picture: Image.Image, split: Split, image: int) -> None:
        draw, rows = ImageDraw.Draw(picture), range(split.starts[image], split.starts[image + 1])
        scale = np.tile(np.divide(picture.size, split.sizes[image]), 2)
        for row in rows:
            ignored = split.crowd[row] or split.difficult[row]
            corners = (split.boxes[row] * scale).clip(0, np.tile(picture.size, 2) - 1).tolist()
            draw.rectangle(corners, outline=class_colour(split.classes[row]), width=1 if ignored else 2)
        for row in rows:  # after all the outlines, so that none runs through a name
            text, font = self._label(int(split.classes[row]))
            text += " (crowd)" if split.crowd[row] else " (difficult)" if split.difficult[row] else ""
            width, height = font.getlength(text) + 4, 16
            x, y = (split.boxes[row] * scale)[:2]
            x, y = max(0, min(x, picture.width - width)), max(0, y - height)
            draw.rectangle((x, y, x + width, y + height), fill=class_colour(split.classes[row]))
            draw.text((x + 2, y + height / 2), text, fill="black", font=font, anchor="lm")

    def _tile(self, key: str, image: int) -> Image.Image:
        split = self._dataset.splits[key]
        tile = Image.new("RGB", (TILE, TILE + CAPTION), _BACKGROUND)
        name = printable(os.path.basename(split.path(image)))
        caption = f"{printable(key)}: {name if len(name) <= 40 else name[:26] + '...' + name[-11:]}"
        try:
            pixels = read_image(split.path(image))
        except ImageError:
            caption += " (unreadable)"
        else:
            size = np.maximum(1, (split.sizes[image] * (TILE / split.sizes[image].max())).round().astype(int))
            picture = Image.fromarray(cv2.resize(pixels, size.tolist(), interpolation=cv2.INTER_AREA)[..., ::-1])
            self._draw_boxes(picture, split, image)
            tile.paste(picture, ((TILE - picture.width) // 2, CAPTION))
        font = self._fonts.find(caption)
        if font is None:
            caption, font = caption.encode("ascii", "replace").decode(), self._fonts.default
        ImageDraw.Draw(tile).text((2, CAPTION / 2), caption, fill=_INK, font=font, anchor="lm")
        return tile

    def draw(self) -> bytes:
        """The sheet as a JPEG file, with samples of every split; empty when there is no image."""
        splits = {key: split for key, split in self._dataset.splits.items() if len(split)}
        each = max(1, min(COLUMNS, TILES // max(1, len(splits))))
        counts = [max(each, TILES - each * (len(splits) - 1))] + [each] * len(splits)  # the first gets the rest
        tiles = [
            self._tile(key, image)
            for (key, split), count in zip(splits.items(), counts, strict=False)
            for image in choose_samples(split, count)
        ]
        if not tiles:
            return b""
        columns, step = min(COLUMNS, len(tiles)), (TILE + GAP, TILE + CAPTION + GAP)
        sheet = Image.new("RGB", (columns * step[0] + GAP, math.ceil(len(tiles) / columns) * step[1]), _BACKGROUND)
        for position, tile in enumerate(tiles):
            sheet.paste(tile, (GAP + position % columns * step[0], position // columns * step[1]))
        content = io.BytesIO()
        sheet.save(content, "JPEG", quality=90, subsampling=0)
        return content.getvalue()
