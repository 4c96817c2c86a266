"""The hook protocol. Hooks watch a run, keep their own state, and may ask it to stop or set its weights."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mindyolo.distributed.heartbeat import Heartbeat, Phase
from mindyolo.errors import InputError, suggest

if TYPE_CHECKING:  # `import mindyolo` stays quick
    import numpy as np


@dataclass
class Progress:
    """Where a run stands. With the seed, it decides every batch and learning rate that is still to come."""

    epoch: int = 1
    batch: int = 0
    """Batches done in this epoch."""
    step: int = 0
    """Updates done, skipped ones included."""
    evaluation_due: bool = False
    """The last update's evaluation has not been done yet."""
    stop_reason: str = ""
    epochs_begun: int = 0
    """The last epoch whose start the hooks have been told of."""
    failed: bool = False
    """It was stopped because its updates were not finite."""

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> "Progress":
        """A state that has no `failed` marks a failure by this reason alone."""
        return cls(**{"failed": values["stop_reason"] == "it failed, with non-finite updates", **values})


@dataclass(frozen=True)
class Run:
    """What a hook sees of the run, or with several models (its members), of the one that it is attached to."""

    folder: Path
    settings: Mapping[str, Any]
    """The contents of cfg.yaml."""
    rank: int
    ranks: int
    epochs: int
    batches: int
    """In an epoch."""
    member: str
    """This member's name; empty for a run's only model."""
    members: tuple[str, ...]
    """All their names, in the order of their turns."""
    _progress: Progress = field(repr=False)
    _members: Mapping[str, Any] = field(repr=False)

    def _find(self, member: str | None) -> Any:
        if member is not None and member not in self.members:
            raise InputError(f"A hook named '{member}', which is no member of this run.{suggest(member, self.members)}")
        return self._members[self.member if member is None else member]

    @property
    def epoch(self) -> int:
        """The current epoch, from 1."""
        return self._progress.epoch

    @property
    def batch(self) -> int:
        """Batches done in this epoch."""
        return self._progress.batch

    @property
    def step(self) -> int:
        """Updates done since the run first started."""
        return self._progress.step

    def losses(self) -> dict[str, float | None]:
        """The mean losses since the last log line. This waits for the device, so do not call it at every update."""
        return dict(self._find(None).step.losses())

    def weights(self, member: str | None = None, *, averaged: bool = False) -> "dict[str, np.ndarray]":
        """A copy of this member's tensors, or another's, by their checkpoint names. This waits for the device."""
        return dict(self._find(member).weights(averaged))

    def set_weights(
        self, tensors: "Mapping[str, np.ndarray]", member: str | None = None, *, averaged: bool = False
    ) -> None:
        """Replace some or all of them. Every rank must make the same call."""
        self._find(member).set_weights(tensors, averaged)

    def stop(self, reason: str) -> None:
        """Ask, from any rank, that this member be saved and finish after the current update."""
        self._progress.stop_reason = self._progress.stop_reason or reason or "a hook asked for it"


class Hook:
    """Subclass this and override what you need. Every rank has its own instance; test `run.rank` to act once."""

    priority = 50
    """Hooks are called in rising priority, and in the order given where that is equal."""

    def on_train_start(self, run: Run) -> None:
        """Before this command's first update; on resume, after `load_state_dict`."""

    def on_epoch_start(self, run: Run) -> None:
        """Before an epoch's first update."""

    def on_update(self, run: Run) -> None:
        """After each update."""

    def on_log(self, run: Run, record: Mapping[str, Any]) -> None:
        """With each train line of metrics.jsonl."""

    def on_eval(self, run: Run, record: Mapping[str, Any]) -> None:
        """With each eval line of metrics.jsonl."""

    def on_epoch_end(self, run: Run) -> None:
        """After an epoch's last update and its evaluation, before its last checkpoint."""

    def on_train_end(self, run: Run) -> None:
        """When this command has finished or stopped the run, and everything is saved."""

    def close(self) -> None:
        """Last of all, after a failure too."""

    def state_dict(self) -> dict[str, Any]:
        """What to save with the run: values that JSON can hold."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave."""


_Kind = TypeVar("_Kind", bound=Hook)


class Hooks:
    """Hooks in calling order. The saved state knows each by its class name and its number among those of that name."""

    def __init__(self, hooks: Iterable[Hook], heartbeat: Heartbeat) -> None:
        seen: Counter[str] = Counter()
        named = {}
        for hook in hooks:
            seen[type(hook).__name__] += 1
            named[f"{type(hook).__name__}#{seen[type(hook).__name__]}"] = hook
        self._hooks = dict(sorted(named.items(), key=lambda item: item[1].priority))
        self._heartbeat = heartbeat

    def call(self, event: Callable[..., None], *arguments: Any) -> None:
        """`event` is a method of `Hook`, such as `Hook.on_update`."""
        for hook in self._hooks.values():
            if getattr(type(hook), event.__name__) is not event:
                self._heartbeat(f"running {type(hook).__name__}.{event.__name__}", phase=Phase.HOOKS)
                getattr(hook, event.__name__)(*arguments)

    def find(self, kind: type[_Kind]) -> _Kind | None:
        return next((hook for hook in self._hooks.values() if isinstance(hook, kind)), None)

    def close(self) -> None:
        """Close every hook, in calling order, even if one raises."""
        with contextlib.ExitStack() as closing:
            for hook in reversed(self._hooks.values()):
                closing.callback(hook.close)

    def state_dict(self) -> dict[str, Any]:
        states = {name: hook.state_dict() for name, hook in self._hooks.items()}
        return {name: state for name, state in states.items() if state}

    def load_state_dict(self, states: Mapping[str, Any]) -> None:
        for name, hook in self._hooks.items():
            if name in states:
                hook.load_state_dict(states[name])
