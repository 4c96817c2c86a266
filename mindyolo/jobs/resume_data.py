"""A resumed run's data: what a state records of it, what has changed since, and what follows from a change."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mindyolo.checkpoint.manifest import changes_since, manifest_id
from mindyolo.checkpoint.retention import weights_stem
from mindyolo.data.datasets import Split
from mindyolo.engine.evaluator import EvalSet
from mindyolo.engine.hook import Progress
from mindyolo.io.text import printable

Document = Mapping[str, Any]
"""One model's part of a state. It is empty for a new run."""
_FILES_NAMED = 5


def tracked_splits(splits: Mapping[str, Split]) -> dict[str, Split]:
    """Those that affect the weights, or the choice of the best."""
    return {name: split for name, split in splits.items() if not name.startswith("test")}


def _stored_validation(stored: Document) -> dict[str, Any] | None:
    """What the run's best weights were chosen on. None if it has scored nothing."""
    if not stored or not stored["retention"]["best"]:
        return None
    if "validation" in stored:
        return dict(stored["validation"])
    # An earlier release's state. If it was saved without evaluation, it has no fingerprint of the set.
    first = next((name for name in stored["splits"] if name.startswith("val")), "val")
    name = "train" if stored["settings"]["overfit_batches"] else first
    return {"split": name, "fingerprint": stored["splits"].get(name), "manifest": None, "max_det": None, "version": 1}


def validation_identity(val_sets: Sequence[EvalSet], max_det: int | None, stored: Document) -> dict[str, Any] | None:
    """What decides the best weights from now on. Its `version` rises whenever earlier scores stop being comparable."""
    before = _stored_validation(stored)
    if not val_sets:
        return before
    split = val_sets[0].split
    now = {
        "split": val_sets[0].name,
        "fingerprint": split.fingerprint,
        "manifest": manifest_id(split),
        "max_det": max_det,
    }
    if before is None:
        return now | {"version": 1}
    before["manifest"] = before["manifest"] or now["manifest"]
    is_same = all(before[key] == value for key, value in now.items())
    return now | {"version": before["version"] if is_same else before["version"] + 1}


def ranking_restarts(stored: Document, identity: Document) -> bool:
    before = _stored_validation(stored)
    return before is not None and identity["validation"]["version"] != before["version"]


def data_identity(splits: Mapping[str, Split], stored: Document) -> dict[str, Any]:
    """A split that this command does not open keeps its record, so that a later one still sees a change."""
    tracked = tracked_splits(splits)
    return {
        "splits": stored.get("splits", {}) | {name: split.fingerprint for name, split in tracked.items()},
        "manifests": stored.get("manifests", {}) | {name: manifest_id(split) for name, split in tracked.items()},
    }


def _first_few(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _FILES_NAMED:,} more" if len(paths) > _FILES_NAMED else ""
    return ", ".join(map(printable, paths[:_FILES_NAMED])) + more


def _differs(split: Split, fingerprint: str | None, manifest: str | None) -> bool:
    return fingerprint not in (None, split.fingerprint) or manifest not in (None, manifest_id(split))


def _changed_files(manifests: Path, manifest: str | None, split: Split) -> Iterator[str]:
    changes = changes_since(manifests, manifest, split) if manifest else None
    if changes is None:
        yield "  the run's folder has no list of its files, so they cannot be named"
        return
    kinds = {
        "other labels for": changes.relabelled,
        "changed images:": changes.replaced,
        "new images:": changes.added,
        "images that are gone:": changes.removed,
    }
    if not any(kinds.values()):
        yield "  the same files are now in other folders or in another order, or the classes have other names"
    yield from (f"  {kind} {_first_few(paths)}" for kind, paths in kinds.items() if paths)


def data_changes(stored: Document, identity: Document, splits: Mapping[str, Split], manifests: Path) -> list[str]:
    """Lines that say which splits and files differ from those of the state."""
    lines = []
    for name, split in tracked_splits(splits).items():
        manifest = stored.get("manifests", {}).get(name)
        if _differs(split, stored["splits"].get(name), manifest):
            lines.append(f"the images or labels of the split '{name}' have changed:")
            lines += _changed_files(manifests, manifest, split)
    before = _stored_validation(stored)
    now = identity["validation"]
    if before and before["split"] != now["split"] and _differs(splits[now["split"]], before["fingerprint"], None):
        lines.append(f"best.ckpt was chosen on '{before['split']}', and would now be chosen on '{now['split']}'")
    return lines


def fit_to_epoch(progress: Progress, stored: Document, batches: int) -> None:
    """Keep the run in its epoch, though added or removed images have changed the number of batches in one."""
    stem = weights_stem(stored["settings"]["recipe_name"], progress.epoch, progress.batch)
    epoch_ended = f"{stem}.ckpt" in stored["retention"]["latest"]  # only the end of an epoch is saved under this name
    progress.batch = batches if epoch_ended else min(progress.batch, batches - 1)
