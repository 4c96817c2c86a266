"""Which weight and state files a run keeps."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.checkpoint.state import model_documents, state_step
from mindyolo.io.files import link_atomic

STATES_KEPT = 2
_POSITION = re.compile(r"-(\d+)_(\d+)(_acc[\d.]+)?\.ckpt$")  # the epoch and the batch in a weight file's name


def weights_stem(recipe: str, epoch: int, batch: int) -> str:
    return f"{recipe}-{epoch}_{batch}"


@dataclass
class Retention:
    """The weight files that a run keeps. It is part of the state, so a resumed run keeps the same ones."""

    latest: list[str] = field(default_factory=list)
    """Names of the epochs' raw weight files, oldest first."""
    best: list[tuple[float, str]] = field(default_factory=list)
    """mAP and file name, best first; of two equal scores, the earlier comes first."""
    val_version: int = 1
    """That of the scores in `best`. Scores of two versions are never compared."""
    former_best: list[str] = field(default_factory=list)
    """The best file of each earlier version."""

    @property
    def best_files(self) -> list[str]:
        return [*self.former_best, *(name for _, name in self.best)]

    def add_latest(self, name: str, keep: int) -> None:
        self.latest = [*self.latest, name][-keep:]

    def add_scored(self, name: str, score: float, keep: int, val_version: int) -> bool:
        """Return whether the file is among the best."""
        if val_version != self.val_version:
            self.former_best = [*self.former_best, *(winner for _, winner in self.best[:1])]
            self.best = []
            self.val_version = val_version
        self.best = sorted([*self.best, (score, name)], key=lambda entry: -entry[0])[:keep]
        return (score, name) in self.best

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)


def _expired_weights(names: Collection[str], model: str, document: Mapping[str, Any]) -> Iterator[str]:
    retention = Retention(**document["retention"])
    kept = set(retention.latest)
    kept.update(f"EMA_{name}" for name in retention.latest)
    kept.update(retention.best_files)
    position = (document["progress"]["epoch"], document["progress"]["batch"])
    recipe = document["settings"]["recipe_name"]
    weights_folder = posixpath.join(model, "weights")
    for path in names:
        folder, _, name = path.rpartition("/")
        match = _POSITION.search(name)
        if not match or name in kept or folder not in (weights_folder, f"{weights_folder}/best"):
            continue
        is_ours = name[: match.start()] in (recipe, f"EMA_{recipe}", f"best_{recipe}")
        file_position = (int(match[1]), int(match[2]))
        if is_ours and file_position <= position:
            yield path


def _expired_states(names: Collection[str], current_step: int) -> list[str]:
    by_step = {}
    for path in names:
        step = state_step(path)
        if step is not None and step <= current_step and posixpath.dirname(path) == "state":
            by_step[step] = path
    return [by_step[step] for step in sorted(by_step)[:-STATES_KEPT]]


def expired_files(names: Collection[str], document: Mapping[str, Any]) -> set[str]:
    """Which of a run's files, by their paths in its folder, a state no longer keeps. Later ones are left alone."""
    expired = set(_expired_states(names, document["progress"]["step"]))
    for model, model_document in model_documents(document).items():
        expired.update(_expired_weights(names, model, model_document))
    return expired


def tidy(folder: RunFolder, document: Mapping[str, Any]) -> None:
    """Update best.ckpt and delete expired files, to match a state that is on the disk."""
    paths = list(folder.states.glob("*"))
    for name, model_document in model_documents(document).items():
        model = folder.of_model(name)
        if best := model_document["retention"]["best"]:
            _, best_name = best[0]
            best_path = model.best_weights / best_name
            if best_path.exists():
                link_atomic(best_path, model.best)
        paths.extend(model.weights.glob("*"))
        paths.extend(model.best_weights.glob("*"))
    names = [str(path.relative_to(folder.path)) for path in paths]
    for name in sorted(expired_files(names, document)):
        (folder.path / name).unlink()
