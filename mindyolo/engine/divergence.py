"""The signs that training has diverged. Each function describes what it finds, or returns an empty string."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_LARGEST_WEIGHT = float(np.finfo(np.float16).max)  # those of trained networks are below a few hundred
_LAST_UPDATES = 5


def exploded_weights(weights: Mapping[str, np.ndarray]) -> str:
    """`weights` are the trained tensors, without BatchNorm's statistics."""
    for name, values in weights.items():
        largest = np.abs(values).max(initial=0)
        if not largest <= _LARGEST_WEIGHT:
            found = f"has grown to {largest:.2g}" if np.isfinite(largest) else "holds non-finite values"
            return f"The weight {name} {found}"
    return ""


def _overflows(which: str, counters: Mapping[str, Any]) -> str:
    return f"{which} had a non-finite loss or gradient (loss scale {counters['loss_scale']:g})"


def long_streak(counters: Mapping[str, Any], limit: int) -> str:
    streak = counters["overflow_streak"]
    return _overflows(f"The last {streak} updates", counters) if streak >= limit else ""


def bad_ending(counters: Mapping[str, Any], updates: int) -> str:
    """For a run that ends before a streak could reach the limit. A few bad batches are no divergence."""
    if 2 * counters["overflows"] > updates:
        return _overflows(f"{counters['overflows']} of {updates} updates", counters)
    return long_streak(counters, min(_LAST_UPDATES, max(updates // 2, 2)))
