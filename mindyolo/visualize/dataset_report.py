"""A dataset's summary and problems, for a terminal."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mindyolo.data.anchors import GOOD_ANCHOR_FIT
from mindyolo.data.datasets.problems import KINDS, Findings
from mindyolo.io.text import printable
from mindyolo.visualize.dataset_summary import TINY_SIDE

_SHOWN = {"error": 20, "warning": 5, "note": 1}  # of each kind in each split
_STYLES = {"error": "bold red", "warning": "yellow", "note": "cyan"}
_FORMATS = {"coco": "COCO", "yolo": "YOLO", "voc": "Pascal VOC", "images": "Unlabelled"}


def _plain(console: Console, text: str, style: str = "") -> Text:
    """Text with no markup, in which whatever the terminal cannot show is spelt out."""
    return Text(printable(text).encode(console.encoding, "backslashreplace").decode(console.encoding), style)


def say(console: Console, text: str, style: str = "") -> None:
    """Print a line as it is, with no break in a path."""
    console.print(_plain(console, text, style), soft_wrap=True)


def _table(console: Console, headers: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, header in enumerate(headers):
        table.add_column(_plain(console, header), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_plain(console, f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row))
    console.print()
    console.print(table)


def _print_counts(console: Console, summary: dict[str, Any]) -> None:
    splits = summary["splits"]
    columns = {"images": "Images", "boxes": "Boxes", "most_boxes": "Most in one"}
    rare = {"background_images": "No boxes", "crowd": "Crowd", "difficult": "Difficult", "dropped_boxes": "Dropped"}
    columns |= {key: title for key, title in rare.items() if any(figures[key] for figures in splits.values())}
    _table(console, ["Split", *columns.values()], ([key, *map(of.get, columns)] for key, of in splits.items()))
    if summary["names"]:
        rows = (
            [f"{number} {name}", *(figures["classes"][name] for figures in splits.values())]
            for number, name in enumerate(summary["names"])
        )
        _table(console, ["Class", *splits], rows)


def _print_sizes(console: Console, summary: dict[str, Any]) -> None:
    size = summary["img_size"]
    sizes = {key: of["box_sizes"] for key, of in summary["splits"].items() if of["box_sizes"]["input_side_5_50_95"]}
    if not sizes:
        return
    rows = (
        [key, of["small"], of["medium"], of["large"], " / ".join(f"{side:.0f}" for side in of["input_side_5_50_95"])]
        for key, of in sizes.items()
    )
    _table(console, ["Box sizes", "Small", "Medium", "Large", f"Side at {size} px (5% / median / 95%)"], rows)
    console.print()
    if thin := sum(of["too_thin"] for of in sizes.values()):
        say(console, f"Boxes under {TINY_SIDE} px across at {size} px, too thin to learn: {thin:,}.")
    if fit := summary["anchor_fit"]:
        good = fit["matched_share"] >= GOOD_ANCHOR_FIT
        text = f"Anchors fit {fit['matched_share']:.1%} of the {fit['split']} boxes at {size} px, "
        text += f"with {fit['anchors_per_box']:.1f} anchors for each box."
        advice = " The rest cannot be learned with these anchors. From scratch, a shipped recipe refits them."
        say(console, text if good else text + advice, "" if good else _STYLES["warning"])


def _print_problems(console: Console, findings: Findings) -> None:
    for count, problems in findings.grouped():
        first = problems[0]
        console.print()
        place = f" in {first.split}" if first.split else ""
        say(console, f"{first.severity.title()}{place}: {KINDS[first.kind][1]} ({count:,})", _STYLES[first.severity])
        shown = problems[: _SHOWN[first.severity]]
        for problem in shown:
            say(console, f"  {problem}")
        if count > len(shown):
            say(console, f"  and {count - len(shown):,} more; --json lists them.", "dim")


def print_report(console: Console, summary: dict[str, Any], findings: Findings) -> None:
    formats = " and ".join(_FORMATS[name] for name in summary["format"].split("+"))
    count = len(summary["names"])
    say(console, f"{formats} dataset with {count:,} {'class' if count == 1 else 'classes'}", "bold")
    for key, figures in summary["splits"].items():
        say(console, f"  {key}: {', '.join(figures['read_from'])}", "dim")
    _print_counts(console, summary)
    _print_sizes(console, summary)
    _print_problems(console, findings)
    console.print()
