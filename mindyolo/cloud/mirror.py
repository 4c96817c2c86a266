"""Keeps a store's copy of a run's folder current, and brings the folder back from it."""

import contextlib
import logging
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from mindyolo.checkpoint.retention import outlived
from mindyolo.checkpoint.run_dir import RunFolder
from mindyolo.checkpoint.state import DamagedState, load_state, state_step, states_in
from mindyolo.cloud.download import fetch_file, listing
from mindyolo.cloud.stores import StorageError, Store, retry
from mindyolo.errors import InputError, RunError
from mindyolo.io.addresses import join
from mindyolo.io.files import Lock, link_atomic

logger = logging.getLogger(__name__)
_LOOK_EVERY = 1.0  # seconds
_TEXT_EVERY = 60
_WARN_EVERY = 600
_LONGEST_PAUSE = 60
_UNCHANGING = (".ckpt", ".safetensors")  # these are replaced, never written into
_NO_STATE_YET = ".no-state-yet"  # while it is there, weights with no state beside them are no finished run's
_TO_RESUME = re.compile(  # the second line is what each member has
    r"state/[^/]+|logs/rank_0\.log|"
    r"([^/]+/)?(cfg\.yaml|metrics\.jsonl|timing\.json|weights/(last|best)\.ckpt|(weights/best|plots)/[^/]+)"
)
Stamp = tuple[int, int]  # size, and time in nanoseconds


def _stamp(path: Path) -> Stamp:
    found = path.stat()
    return found.st_size, found.st_mtime_ns


def _states(names: Iterable[str]) -> dict[int, str]:
    return {step: name for name in names if name.count("/") == 1 and (step := state_step(name)) is not None}


class Mirror:
    """A state goes up after the files that it speaks of, and old files go only after that. `only` names a lone file."""

    def __init__(self, store: Store, address: str, folder: RunFolder, only: Path | None = None) -> None:
        self._store = store
        self.address = address
        self._folder = folder
        self._only = only
        self._outbox = folder.path.parent / f".{folder.path.name}.outbox-{only.stem if only else 'all'}"
        self._sent: dict[str, Stamp] = {}
        self._there: set[str] = set()
        self.others: set[Path] = set()
        """Files that other ranks upload."""
        self._wake = threading.Event()
        self._ending = threading.Event()
        self._done = threading.Event()
        self._error: Exception | None = None
        self._moved = time.monotonic()
        self._thread = threading.Thread(target=self._work, name="uploader", daemon=True)

    def check_writable(self) -> None:
        """By a real write: a store may list a bucket that it will not write to."""
        self._outbox.mkdir(parents=True, exist_ok=True)
        (probe := self._outbox / ".probe").touch()
        try:
            retry(lambda: self._store.put(probe, join(self.address, probe.name)))
        except StorageError as error:
            raise (RunError if error.passing else InputError)(f"The run cannot be saved to {error}") from None
        finally:
            shutil.rmtree(self._outbox)
        with contextlib.suppress(StorageError):
            self._store.remove(join(self.address, probe.name))

    def _to_resume(self) -> set[str]:
        """What a resume reads. Where the disk is as far on as the store, only those of them that it lacks."""
        folder = self._folder
        if _NO_STATE_YET in self._there and not _states(self._there):
            return {folder.config.name}
        needed = set(filter(_TO_RESUME.fullmatch, self._there))
        behind = max(_states(needed), default=-1) > max(states_in(folder.states), default=-1)
        return {name for name in needed if behind or not (folder.path / name).exists()}

    def restore(self, fetch: bool = True) -> None:
        """Bring back what a resume needs. Without `fetch`, only what shows that a run is there."""
        folder = self._folder
        files = listing(self._store, self.address)
        self._there = set(files)

        def get(name: str, path: Path) -> None:
            fetch_file(self._store, join(self.address, name), files[name], path, self._outbox)

        if self._only:
            wanted = {str(self._only.relative_to(folder.path))} if not self._only.exists() else set()
        else:
            if folder.config.name in files:
                get(folder.config.name, self._outbox / "settings")
            if folder.holds_run() and not _same_text(folder.config, self._outbox / "settings"):
                self._set_aside()
            wanted = self._to_resume() if fetch else {folder.config.name}
        for name in sorted(wanted & self._there):
            get(name, folder.path / name)
            self._sent[name] = _stamp(folder.path / name)
        for path in folder.path.glob("**/weights/*-*_*.ckpt"):  # an epoch's files never change
            if (entry := files.get(name := str(path.relative_to(folder.path)))) and entry.size == path.stat().st_size:
                self._sent[name] = _stamp(path)
        shutil.rmtree(self._outbox, ignore_errors=True)

    def _set_aside(self) -> None:
        aside = self._folder.path.with_name(f"{self._folder.path.name}.{time.time_ns()}")
        aside.mkdir()
        for path in self._folder.path.iterdir():
            if not path.name.startswith("."):
                path.rename(aside / path.name)
        logger.warning("This disk held a run that is not the one at %s. It is now in %s.", self.address, aside)

    def _changed(self) -> dict[str, Path]:
        root = self._folder.path
        states = list(states_in(self._folder.states).values())
        paths = [self._only] if self._only else [Path(top, name) for top, _, names in os.walk(root) for name in names]
        found = {}
        for path in set(paths) - self.others - set(states[:-1]):  # a state that was overtaken need not go
            name = str(path.relative_to(root))
            with contextlib.suppress(FileNotFoundError):
                if not path.name.startswith(".") and self._sent.get(name) != _stamp(path):
                    found[name] = path
        return found

    def _send(self) -> None:
        """One round. The files are pinned between two commits, so the writer never waits for the store."""
        shutil.rmtree(self._outbox, ignore_errors=True)
        stamps = {}
        with contextlib.nullcontext() if self._only else Lock(self._folder.save_lock):
            for name, path in self._changed().items():
                stamps[name] = _stamp(path)
                (self._outbox / name).parent.mkdir(parents=True, exist_ok=True)
                (link_atomic if name.endswith(_UNCHANGING) else shutil.copyfile)(path, self._outbox / name)
        state = next(iter(_states(stamps).values()), "")
        document = None
        try:
            document = load_state(self._outbox / state).document if state else None
        except DamagedState:  # the run has gone on from an earlier one, and the store's copy may be whole
            self._sent[state] = stamps.pop(state)
        if state and not _states(self._there):
            (self._outbox / _NO_STATE_YET).touch()
            self._store.put(self._outbox / _NO_STATE_YET, join(self.address, _NO_STATE_YET))
            self._there.add(_NO_STATE_YET)
        for name in sorted(stamps, key=lambda name: (name == state, name.endswith(_UNCHANGING), name)):
            self._store.put(self._outbox / name, join(self.address, name))
            self._sent[name] = stamps[name]
            self._moved = time.monotonic()
            self._there.add(name)
        if document:
            moved = {f"state/{Path(name).name}" for name in self._there if name.startswith("state/set-aside/")}
            gone = {name for name in moved & self._there if not (self._folder.path / name).exists()}
            self._remove(gone | self._there & {_NO_STATE_YET} | outlived(self._there, document))
        shutil.rmtree(self._outbox, ignore_errors=True)

    def _remove(self, names: set[str]) -> None:
        try:
            for name in sorted(names):
                self._store.remove(join(self.address, name))
                self._there.remove(name)
        except StorageError as error:
            logger.warning("An old file could not be removed, and stays for now: %s", error)

    def _work(self) -> None:
        pause = _LOOK_EVERY
        warned = -float(_WARN_EVERY)
        last_round = -float(_TEXT_EVERY)
        while not self._done.is_set():
            ending = self._ending.is_set()
            now = time.monotonic()
            try:
                changed = self._changed()
                if changed and (
                    ending or now - last_round > _TEXT_EVERY or any(n.endswith(_UNCHANGING) for n in changed)
                ):
                    self._send()
                    last_round = now
            except Exception as error:
                pause = min(2 * pause, _LONGEST_PAUSE)
                first = self._error is None
                self._error = error
                if first or now - warned > _WARN_EVERY:
                    warned = now
                    logger.warning(
                        "Uploading failed, and is tried again; the files are safe in %s. %s", self._folder.path, error
                    )
            else:
                if self._error:
                    logger.info("Uploading to %s works again.", self.address)
                pause = _LOOK_EVERY
                self._error = None
                if ending:
                    self._done.set()
                    return
            if self._wake.wait(min(pause, 5) if ending else pause):
                self._wake.clear()

    def start(self) -> None:
        """The settings go first and at once: by them a later start knows that this disk's run is the store's."""
        if not self._only:
            settings = self._folder.config
            retry(lambda: self._store.put(settings, join(self.address, settings.name)))
            self._sent[settings.name] = _stamp(settings)
        self._thread.start()

    def finish(self, patience: float, alive: Callable[[], None] = lambda: None) -> None:
        """Return once all is in the store; raise after `patience` seconds in which no file has arrived there."""
        if not self._thread.ident or self._done.is_set():
            return
        self._moved = time.monotonic()
        self._ending.set()
        self._wake.set()
        while not self._done.wait(0.1):
            alive()
            if time.monotonic() - self._moved > patience:
                self._done.set()
                self._wake.set()
                self._thread.join(1)  # unless it hangs in the store, it does not outlive the run
                raise RunError(
                    f"The run's last files did not reach {self.address}: {self._error or 'the store does not answer.'} "
                    f"They are in {self._folder.path}. Copy them, or mend the store and run again with --resume auto."
                )


def _same_text(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.read_bytes() == second.read_bytes()
