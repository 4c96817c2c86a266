"""A chart of the training labels."""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator

from mindyolo.data.datasets import Split
from mindyolo.structures import boxes
from mindyolo.visualize.annotator import Annotator
from mindyolo.visualize.charts import COLOURS, as_png, chart

_MOST_BARS = 80
_BARS_A_COLUMN = 40


def _bars(axes: Any, labels: list[str], counts: np.ndarray, most: int, rows: int) -> None:
    bars = axes.barh(range(len(labels)), counts, color=COLOURS[0], height=0.7)
    axes.bar_label(bars, [f"{count:,}" for count in counts], padding=2, fontsize=8)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(rows - 0.5, -0.7), xlim=(0, most * 1.2), xticks=[])
    axes.spines["bottom"].set_visible(False)


def _density(axes: Any, points: np.ndarray, reach: float) -> None:
    bins = int(np.clip(np.sqrt(len(points)), 16, 48))
    axes.hist2d(*points.clip(0, reach).T, bins, [(0, reach)] * 2, norm=LogNorm(0.5), cmap="Blues")
    axes.set_aspect("equal")


def statistics(split: Split, size: int, annotator: Annotator) -> bytes:
    """`size` is the network's input."""
    objects = ~split.crowd
    images = np.repeat(np.arange(len(split)), np.diff(split.starts))
    shapes = boxes.to_centres(split.boxes[objects])
    sides = split.sizes[images[objects]]
    counts = np.bincount(split.classes[objects], minlength=len(split.names))
    order = np.argsort(-counts, kind="stable")
    title = f"Boxes by class ({counts.sum():,} in {len(split):,} images)"
    if len(order) > _MOST_BARS:
        order = np.concatenate([order[: _MOST_BARS // 2], order[-_MOST_BARS // 2 :]])
        title = f"The commonest and rarest of {len(counts):,} classes"
    columns = np.array_split(order, -(-len(order) // _BARS_A_COLUMN))
    rows = max(len(columns[0]), 3)
    with chart(11, 4.2 + 0.17 * rows, annotator, order) as figure:
        grid = figure.add_gridspec(2, 1, height_ratios=(0.5 + 0.17 * rows, 3.7))
        top, bottom = (figure.add_subfigure(grid[row]) for row in range(2))
        for axes, column in zip(top.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
            _bars(axes, [annotator.label(number)[0] for number in column], counts[column], counts.max(), rows)
        top.axes[0].set_title(title)
        centres, extents, crowds = bottom.subplots(1, 3)
        _density(centres, shapes[:, :2] / sides, 1)
        centres.set(title="Centres", xlabel="share of the width", ylabel="share of the height", ylim=(1, 0))
        scaled = shapes[:, 2:] * (size / sides.max(axis=1, keepdims=True))
        _density(extents, scaled, min(float(scaled.max()) * 1.1, size))
        extents.set(title=f"Sizes in a {size} px input", xlabel="width", ylabel="height")
        each = np.bincount(images[objects], minlength=len(split))
        width = each.max() // 50 + 1
        crowds.hist(each, np.arange(0, each.max() + width + 1, width) - 0.5, color=COLOURS[0], rwidth=0.85)
        crowds.set(title="Boxes in an image", xlabel="boxes", ylabel="images")
        for axis in (crowds.xaxis, crowds.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True))
        return as_png(figure)
