"""A run's folder: claiming it, and finding the state to resume from."""

import contextlib
import logging
import time
from pathlib import Path

from mindyolo.checkpoint.false_start import has_progress, leftovers
from mindyolo.checkpoint.state import DamagedState, State, load_state, states_in
from mindyolo.errors import InputError
from mindyolo.io.files import Lock
from mindyolo.io.os_errors import cause_and_advice

logger = logging.getLogger(__name__)
_LOCK_WAIT = 8.0  # seconds for a run that was just stopped or killed to announce that, or to release its lock


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "cfg.yaml"
        self.metrics = path / "metrics.jsonl"
        self.weights = path / "weights"
        self.best_weights = path / "weights" / "best"
        self.states = path / "state"
        self.manifests = path / "manifests"
        self.last = self.weights / "last.ckpt"
        self.best = self.weights / "best.ckpt"
        self.plots = path / "plots"
        self.timing = path / "timing.json"
        self.run_lock = path / ".run.lock"  # held for the whole run
        self.wait_lock = path / ".wait.lock"  # held while the other ranks wait for rank 0 to score or save
        self.save_lock = path / ".save.lock"  # held while a checkpoint is written
        self.stop_lock = path / ".stop.lock"  # held from a stop signal until the run has saved and exited
        self._claim = Lock(self.run_lock)
        self._stopping = Lock(self.stop_lock)

    @classmethod
    def timestamped(cls, parent: Path) -> "RunFolder":
        """Make a new folder that is named after this moment."""
        stamp = time.strftime("%Y.%m.%d-%H.%M.%S")
        path = parent / stamp
        number = 1
        while True:
            try:
                path.mkdir(parents=True)
                return cls(path)
            except OSError as error:
                if not path.exists():
                    raise _unwritable(parent, error) from None
            number += 1
            path = parent / f"{stamp}-{number}"

    def of_model(self, name: str) -> "RunFolder":
        """The folder of one model's own files. A run's only model has no name, and so gets this folder itself."""
        return RunFolder(self.path / name)

    def log(self, rank: int) -> Path:
        return self.path / "logs" / f"rank_{rank}.log"

    def _sizes(self) -> dict[str, int]:
        """Of the files that are not hidden. A link that leads nowhere counts as a file with content."""
        paths = (path for path in self.path.rglob("[!.]*") if not path.is_dir())
        return {str(path.relative_to(self.path)): path.lstat().st_size for path in paths}

    def holds_false_start(self) -> bool:
        """Whether a run began here, and ended with no progress. A cfg.yaml alone may be the user's own file."""
        began = self.log(0).exists() or bool(states_in(self.states))
        return began and not self.holds_weights() and not has_progress(self._sizes())

    def clear_false_start(self) -> None:
        for name in leftovers(self._sizes()):
            (self.path / name).unlink()
            for parent in Path(name).parents[:-1]:
                with contextlib.suppress(OSError):
                    (self.path / parent).rmdir()  # if it is empty

    def holds_run(self) -> bool:
        """Whether there is a run that a new one must not replace."""
        has_files = self.config.exists() or self.holds_weights() or bool(states_in(self.states))
        return has_files and not self.holds_false_start()

    def holds_weights(self) -> bool:
        if any(self.weights.glob("*.ckpt")):
            return True
        return self.config.exists() and any(self.path.glob("*/weights/*.ckpt"))  # a run of several models

    def claim(self) -> None:
        """Hold the folder until `release`, or until this process dies."""
        deadline = time.monotonic() + _LOCK_WAIT
        try:
            while not self._claim.try_acquire():
                if self.stop_lock.exists():
                    deadline = time.monotonic() + _LOCK_WAIT
                if time.monotonic() > deadline:
                    raise InputError(f"Another live run is using {self.path}. Stop it, or choose another --name.")
                time.sleep(0.1)
            self.stop_lock.unlink(missing_ok=True)  # left by a killed run
        except OSError as error:
            raise _unwritable(self.path, error) from None

    def announce_stop(self) -> None:
        """From now on, a command that wants this folder waits for it instead of being refused."""
        with contextlib.suppress(OSError):
            self._stopping.try_acquire()

    def release(self) -> None:
        self._stopping.release()
        self._claim.release()
        with contextlib.suppress(OSError):
            self.path.rmdir()  # only a run that never started leaves it empty

    def newest_state(self) -> State | None:
        """The newest intact state; None if the run has saved nothing yet."""
        paths = list(states_in(self.states).values())
        for path in reversed(paths):
            try:
                state = load_state(path)
            except DamagedState as error:
                next_step = " Trying the one before." if path != paths[0] else ""
                logger.warning("%s%s", error, next_step)
                continue
            logger.info("Resuming from %s.", path)
            return state
        if paths or self.holds_weights():
            raise InputError(
                f"{self.states} holds no intact state, so the run cannot be resumed. "
                f"Start another from its weights, with a new --name and --weight {self.last}."
            )
        return None


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {path}: {cause_and_advice(error)} --save_dir chooses the folder.")
