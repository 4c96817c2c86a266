"""Which weight and state files a run keeps."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.checkpoint.state import member_documents, state_step
from mindyolo.io.files import link_atomic

STATES_KEPT = 2
_POSITION = re.compile(r"-(\d+)_(\d+)(_acc[\d.]+)?\.ckpt$")


@dataclass
class Retention:
    """The weight files that a run keeps. It is part of the state, so a resumed run keeps the same ones."""

    latest: list[str] = field(default_factory=list)
    """Names of the epochs' raw weight files, oldest first."""
    best: list[tuple[float, str]] = field(default_factory=list)
    """mAP and file name, best first; the earlier of two equals leads."""

    def add_latest(self, name: str, keep: int) -> None:
        self.latest = [*self.latest, name][-keep:]

    def add_scored(self, name: str, score: float, keep: int) -> bool:
        """Return whether the file is among the best."""
        self.best = sorted([*self.best, (score, name)], key=lambda entry: -entry[0])[:keep]
        return (score, name) in self.best

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)


def _outlived_weights(names: Collection[str], member: str, document: Mapping[str, Any]) -> Iterator[str]:
    retention, progress = Retention(**document["retention"]), document["progress"]
    kept = {*retention.latest, *(f"EMA_{name}" for name in retention.latest), *(name for _, name in retention.best)}
    recipe, home = document["settings"]["recipe_name"], posixpath.join(member, "weights")
    for path in names:
        folder, _, name = path.rpartition("/")
        if folder in (home, f"{home}/best") and name not in kept and (place := _POSITION.search(name)):
            ours = name[: place.start()] in (recipe, f"EMA_{recipe}", f"best_{recipe}")
            if ours and (int(place[1]), int(place[2])) <= (progress["epoch"], progress["batch"]):
                yield path


def outlived(names: Collection[str], document: Mapping[str, Any]) -> set[str]:
    """Which of a run's files, by their paths in its folder, a state no longer keeps. Later ones are left alone."""
    states = {
        step: path for path in names if (step := state_step(path)) is not None and posixpath.dirname(path) == "state"
    }
    earlier = sorted(step for step in states if step <= document["progress"]["step"])
    old = {path for member, own in member_documents(document).items() for path in _outlived_weights(names, member, own)}
    return old | {states[step] for step in earlier[:-STATES_KEPT]}


def tidy(folder: RunFolder, document: Mapping[str, Any]) -> None:
    """Bring the files into line with a state that is on the disk."""
    paths = list(folder.states.glob("*"))
    for name, own in member_documents(document).items():
        member, best = folder.member(name), own["retention"]["best"]
        if best and (path := member.best_weights / best[0][1]).exists():
            link_atomic(path, member.best)
        paths += [*member.weights.glob("*"), *member.best_weights.glob("*")]
    for name in sorted(outlived([str(path.relative_to(folder.path)) for path in paths], document)):
        (folder.path / name).unlink()
