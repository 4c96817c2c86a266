"""The ranks of a job as the host sees them. Nothing here waits in a device collective, or on a timer."""

import contextlib
import os
import signal
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mindyolo.distributed import transport, watchdog
from mindyolo.distributed.heartbeat import SLOW, WAIT, WORK, Phase
from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.errors import MindYoloError, Reported, RunError
from mindyolo.io.files import Lock
from mindyolo.io.subprocess import GRACE, STOP_SIGNALS, start_helper

T = TypeVar("T")


class _PeerLost(RunError):
    """Another rank has gone; the cause is on that rank."""


class _Activity(NamedTuple):
    """The arguments of the last heartbeat."""

    what: str
    kind: int
    phase: Phase


class HostGroup:
    """Exchanges plain values and arrays through rank 0. Use it as a context manager, which reports any failure."""

    def __init__(
        self,
        rank_info: RankInfo,
        timeout: float,
        links: Sequence[Connection] = (),
        watchdog_links: Sequence[Connection] = (),
        on_failure: Callable[[], None] = lambda: None,
    ) -> None:
        """Both kinds of links lead to every other rank on rank 0, and to rank 0 elsewhere.

        `on_failure` is called when a job of several ranks ends in an error.
        """
        self.rank_info = rank_info
        self.rank = rank_info.rank
        self.size = rank_info.size
        self.is_leader = self.rank == 0
        self._links = list(links)
        self._on_failure = on_failure
        first_peer = 1 if self.is_leader else 0
        peers = {peer: link.fileno() for peer, link in enumerate(watchdog_links, first_peer)}
        self._watchdog, self._to_watchdog = start_helper(watchdog.__name__, list(peers.values()))
        for link in watchdog_links:
            link.close()
        self._tell_watchdog(rank=self.rank, pid=os.getpid(), timeout=timeout, peers=peers)
        self._activity = _Activity("starting", SLOW, Phase.STARTING)
        self._since = time.monotonic()
        self._spent = defaultdict[Phase, float](float)

    def _tell_watchdog(self, **message: Any) -> None:
        with contextlib.suppress(OSError):
            transport.send(self._to_watchdog, message)

    def heartbeat(self, what: str, kind: int = WORK, phase: Phase = Phase.STARTING) -> None:
        """Tell the watchdog that this rank is alive, and what it does from now on."""
        now = time.monotonic()
        self._spent[self._activity.phase] += now - self._since
        self._activity = _Activity(what, kind, phase)
        self._since = now
        self._tell_watchdog(activity=what, kind=kind)

    def spent(self) -> dict[Phase, float]:
        """The seconds so far in each phase."""
        spent = {phase: self._spent[phase] for phase in Phase}
        spent[self._activity.phase] += time.monotonic() - self._since
        return spent

    def watch_files(self, log: Path, locks: Sequence[Path]) -> None:
        """Name the log that gets the cause of a failure, and lock files to clear away after one."""
        self._tell_watchdog(log=str(log), locks=[str(path) for path in locks])

    def after_failure(self, command: Sequence[str]) -> None:
        """Name a command that the watchdog runs when the job has failed. It adds the exit code and the cause."""
        self._tell_watchdog(after_failure=list(command))

    def explain_sudden_ends(self, memory_advice: str) -> None:
        """Have the watchdog name a stop signal that ends this rank, and give advice if it ends with no such word."""
        self._tell_watchdog(memory_advice=memory_advice)
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, self._end_by_signal)

    def _end_by_signal(self, number: int, frame: object) -> None:
        text = f"Stopped by {signal.Signals(number).name}, while {self._activity.what}."
        self._tell_watchdog(failed=text, code=128 + number)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        before = self._activity
        self.heartbeat("waiting for the other ranks", WAIT, Phase.OTHER_RANKS)
        try:
            yield
        except (EOFError, ConnectionError):
            raise _PeerLost("another rank has gone") from None
        self.heartbeat(before.what, before.kind, before.phase)

    def gather(self, value: T) -> list[T]:
        """Every rank's value on rank 0; an empty list elsewhere."""
        with self._waiting():
            if self.is_leader:
                return [value, *map(transport.receive, self._links)]
            transport.send(self._links[0], value)
            return []

    def broadcast(self, value: Any = None) -> Any:
        """Rank 0's value, on every rank."""
        with self._waiting():
            if not self.is_leader:
                return transport.receive(self._links[0])
            for link in self._links:
                transport.send(link, value)
            return value

    def all_gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        return list(self.broadcast(self.gather(value)))

    def on_leader(
        self, what: str, work: Callable[[], T], lock_path: Path | None = None, phase: Phase = Phase.STARTING
    ) -> T:
        """Rank 0 does `work`, however long it takes, and every rank gets the result.

        It holds the lock meanwhile. Ranks that see the lock's file wait on it; the rest wait on the connection.
        """
        if self.is_leader:
            with Lock(lock_path) if lock_path else contextlib.nullcontext():
                self.broadcast()  # the lock is taken, so the others may wait on it
                self.heartbeat(what, SLOW, phase)
                result = work()
            self.broadcast(result)
            return result
        self.broadcast()
        if lock_path and lock_path.exists():
            with self._waiting(), Lock(lock_path):
                pass
        result = self.broadcast()
        return result

    def _report(self, error: BaseException) -> Reported:
        """Hand the failure to the watchdogs, and return their verdict, which may blame a rank that failed earlier."""
        if isinstance(error, MindYoloError):
            text = f"Rank {self.rank}: {error}"
            code = error.exit_code
        elif isinstance(error, KeyboardInterrupt):
            text = f"Stopped by SIGINT, while {self._activity.what}."
            code = 128 + signal.SIGINT
        elif isinstance(error, SystemExit):
            text = f"Rank {self.rank} exited early, while {self._activity.what}: {error!r}"
            code = 1
        else:
            details = "".join(traceback.format_exception(error)).rstrip()
            text = f"Rank {self.rank} failed while {self._activity.what}:\n{details}"
            code = 1
        # A broken collective is usually caused by a failure elsewhere, which should be the one that is reported.
        is_device_error = isinstance(error, RuntimeError) and self._activity.kind != WORK
        delay = GRACE if is_device_error or isinstance(error, _PeerLost) else 0
        with contextlib.suppress(EOFError, OSError):
            if not self._to_watchdog.poll(delay):
                self._tell_watchdog(failed=text, code=code)
            verdict = transport.receive(self._to_watchdog)["verdict"]
            text = verdict["text"]
            code = verdict["code"]
        return Reported(text, code)

    def __enter__(self) -> "HostGroup":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if error is None and self.size > 1:
                try:
                    self.all_gather(None)  # no rank succeeds unless all do
                except _PeerLost as lost:
                    error = lost
            if error is not None and self.size > 1:
                self._on_failure()
                raise self._report(error) from error
        finally:
            for number in STOP_SIGNALS:
                if signal.getsignal(number) == self._end_by_signal:
                    signal.signal(number, signal.SIG_DFL)
            self._tell_watchdog(done=True)
            self._watchdog.wait()
            for link in (self._to_watchdog, *self._links):
                link.close()
