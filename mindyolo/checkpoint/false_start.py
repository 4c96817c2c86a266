"""A false start: a run that ended before it had trained. Its folder holds nothing to lose, so a new run may have it.

The functions take a folder's files as their sizes by relative path, so they serve a disk and an object store alike.
"""

import re
from collections.abc import Mapping

from mindyolo.checkpoint.state import state_name

_FIRST_STATE = f"state/{state_name(0)}"
_METRICS = "metrics.jsonl"
_OF_A_MODEL = re.compile(
    r"cfg\.yaml|metrics\.(jsonl|csv)|(timing|status)\.json|report\.html|"
    r"plots/(batch_\d\.jpg|labels\.png|curves\.png)|manifests/\w+\.json\.gz|summary/events\.[^/]+"
)


def _shows_progress(name: str, size: int) -> bool:
    if name.rpartition("/")[2] == _METRICS:
        return size > 0
    return name.endswith((".ckpt", ".safetensors")) and name != _FIRST_STATE


def has_progress(sizes: Mapping[str, int]) -> bool:
    """Whether there are weights, a state after the first, or a logged update."""
    return any(_shows_progress(name, size) for name, size in sizes.items())


def leftovers(sizes: Mapping[str, int]) -> list[str]:
    """What a false start has written, less its logs, which the next run continues. Other files are the user's."""
    models = [name.removesuffix(_METRICS) for name in sizes if name.endswith(f"/{_METRICS}")]
    found = [_FIRST_STATE] if _FIRST_STATE in sizes else []
    for prefix in ("", *models):
        found += [name for name in sizes if name.startswith(prefix) and _OF_A_MODEL.fullmatch(name, len(prefix))]
    return found
