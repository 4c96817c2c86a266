"""Users' text in pictures and terminals: Pillow's own font has only Latin letters, so others come from the system."""

import functools
import os
import re
from pathlib import Path

from PIL import ImageFont

HOW_TO_GET_A_FONT = (
    "For Chinese, Japanese or Korean install Noto Sans CJK (`apt install fonts-noto-cjk`), "
    "or copy any font that has them, such as simhei.ttf, into ~/.fonts."
)

_LIKELY = re.compile(r"cjk|wqy|sourcehan|simhei|msyh|pingfang|fallback|dejavusans\.", re.IGNORECASE)
_NO_GLYPH = "\U0010ffff"

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def system_fonts() -> list[Path]:
    """The font files in the usual folders, those that cover many scripts first."""
    own = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    shared = (os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":")
    folders = ["~/.fonts", *(f"{top}/fonts" for top in (own, *shared)), "/System/Library/Fonts", "/Library/Fonts"]
    files = [
        Path(top, name)
        for folder in folders
        for top, _, names in os.walk(os.path.expanduser(folder))
        for name in names
        if name.lower().endswith((".ttf", ".ttc", ".otf"))
    ]
    return sorted(files, key=lambda file: (not _LIKELY.search(file.name), "Regular" not in file.name, str(file)))


def _covers(font: Font, text: str) -> bool:
    """A character that a font lacks is drawn like one that no font has."""
    blank = bytes(font.getmask(_NO_GLYPH))
    return all(character.isspace() or bytes(font.getmask(character)) != blank for character in set(text))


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
