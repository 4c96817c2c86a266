"""The style, fonts and legend that all matplotlib charts share."""

import contextlib
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.figure import Figure

from mindyolo.visualize.annotator import Annotator

COLOURS = ("#2a6fdb", "#e8710a", "#1e9e62", "#c5221f", "#8e44ad", "#12a4b8", "#b08800", "#d6439b", "#7a5548", "#5f6368")
_STYLE = {
    "text.parse_math": False,  # a name may hold a dollar sign
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e3e5e8",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextlib.contextmanager
def chart(
    width: float, height: float, annotator: Annotator | None = None, shown: Iterable[int] = ()
) -> Iterator[Figure]:
    """A figure, in inches, with the fonts that are needed for the names of the classes `shown`."""
    fonts = [annotator.label(number)[1] for number in shown] if annotator else []
    paths = [getattr(font, "path", None) for font in fonts]  # Pillow's own font has no file
    files = {str(path) for path in paths if isinstance(path, str | Path)}
    families = ["DejaVu Sans"]
    for file in sorted(files):
        font_manager.fontManager.addfont(file)
        families.append(font_manager.FontProperties(fname=file).get_name())
    with matplotlib.style.context(["default", {**_STYLE, "font.family": families}]):
        yield Figure((width, height))


def legend(owner: Any, lines: Sequence[Any], labels: Sequence[str], **place: Any) -> None:
    """Add a legend. Its texts are set afterwards, since matplotlib skips a label that begins with an underscore."""
    placeholders = ["?"] * len(lines)
    texts = owner.legend(lines, placeholders, **place).get_texts()
    for text, label in zip(texts, labels, strict=True):
        text.set_text(label)


def as_png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=120)
    return content.getvalue()
