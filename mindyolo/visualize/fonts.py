"""Finds fonts for class names in pictures. Pillow's own font has only Latin letters; others come from the system."""

import functools
import re
from pathlib import Path

from PIL import ImageFont

HOW_TO_GET_A_FONT = (
    "For Chinese, Japanese or Korean install Noto Sans CJK (`apt install fonts-noto-cjk`), "
    "or copy any font that has them, such as simhei.ttf, into ~/.fonts."
)

_WIDE_COVERAGE = re.compile(r"cjk|wqy|sourcehan|simhei|msyh|pingfang|fallback|dejavusans\.", re.IGNORECASE)
_NO_GLYPH = "\U0010ffff"

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def system_fonts() -> list[Path]:
    """The installed font files, those that cover many scripts first."""
    from matplotlib import font_manager  # slow to import, and ASCII names do not need it

    def rank(file: Path) -> tuple[bool, bool, str]:
        return not _WIDE_COVERAGE.search(file.name), "Regular" not in file.name, str(file)

    return sorted(map(Path, font_manager.findSystemFonts()), key=rank)


def _covers(font: Font, text: str) -> bool:
    """Whether the font has every character. A missing one is drawn like a character that no font has."""
    missing = bytes(font.getmask(_NO_GLYPH))
    return all(character.isspace() or bytes(font.getmask(character)) != missing for character in set(text))


class Fonts:
    """Finds a font of one size for each text."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.default = ImageFont.load_default(size)

    @functools.cached_property
    def _installed(self) -> list[Font]:
        fonts: list[Font] = []
        for file in system_fonts():
            try:
                fonts.append(ImageFont.truetype(file, self._size))
            except OSError:  # a colour or bitmap font that lacks this size
                continue
        return fonts

    def find(self, text: str) -> Font | None:
        """A font that has every character of `text`, if there is one."""
        if text.isascii():
            return self.default
        return next((font for font in self._installed if _covers(font, text)), None)
