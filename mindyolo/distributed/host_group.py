"""The ranks of a job as the host sees them. Nothing here waits in a device collective, or on a timer."""

import contextlib
import os
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from mindyolo.distributed import transport, watchdog
from mindyolo.distributed.heartbeat import SLOW, WAIT, WORK, Phase
from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.distributed.shutdown import guard_exit
from mindyolo.errors import MindYoloError, Reported, RunError
from mindyolo.io.files import Lock
from mindyolo.io.subprocess import GRACE, start_helper

T = TypeVar("T")


class _PeerLost(RunError):
    """Another rank has gone; the cause lies with it."""


class HostGroup:
    """Exchanges plain values and arrays through rank 0. Use it as a context manager, which reports any failure."""

    def __init__(
        self,
        rank_info: RankInfo,
        timeout: float,
        links: Sequence[Connection] = (),
        watch_links: Sequence[Connection] = (),
    ) -> None:
        """Both kinds of links lead to every other rank on rank 0, and to rank 0 elsewhere."""
        self.rank_info = rank_info
        self.rank = rank_info.rank
        self.size = rank_info.size
        self.is_leader = self.rank == 0
        self._links = list(links)
        peers = {number + self.is_leader: link.fileno() for number, link in enumerate(watch_links)}
        self._watchdog, self._to_watchdog = start_helper(watchdog.__name__, list(peers.values()))
        for link in watch_links:
            link.close()
        self._tell(rank=self.rank, pid=os.getpid(), timeout=timeout, peers=peers)
        self._heartbeat = ("starting", SLOW, Phase.STARTING)
        self._since = time.monotonic()
        self._spent = defaultdict[Phase, float](float)

    def _tell(self, **message: Any) -> None:
        with contextlib.suppress(OSError):
            transport.send(self._to_watchdog, message)

    def heartbeat(self, what: str, kind: int = WORK, phase: Phase = Phase.STARTING) -> None:
        """Show life, and say what a failure from now on would have interrupted."""
        now = time.monotonic()
        self._spent[self._heartbeat[2]] += now - self._since
        self._heartbeat = (what, kind, phase)
        self._since = now
        self._tell(doing=what, kind=kind)

    def spent(self) -> dict[Phase, float]:
        """The seconds so far in each phase."""
        spent = {phase: self._spent[phase] for phase in Phase}
        spent[self._heartbeat[2]] += time.monotonic() - self._since
        return spent

    def watch_files(self, log: Path, locks: Sequence[Path]) -> None:
        """Name the log that gets the cause of a failure, and lock files to clear away after one."""
        self._tell(log=str(log), locks=[str(path) for path in locks])

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        before = self._heartbeat
        self.heartbeat("waiting for the other ranks", WAIT, Phase.OTHER_RANKS)
        try:
            yield
        except (EOFError, ConnectionError):
            raise _PeerLost("another rank has gone") from None
        self.heartbeat(*before)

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
        return list(self.broadcast(self.gather(value))) if self.size > 1 else [value]

    def on_leader(
        self, what: str, work: Callable[[], T], lock_path: Path | None = None, phase: Phase = Phase.STARTING
    ) -> T:
        """Rank 0 does `work`, however long it takes, and every rank gets the result.

        It holds the lock meanwhile. Ranks that see the lock's file wait on it; the rest wait on the connection.
        """
        result: T
        if self.is_leader:
            with Lock(lock_path) if lock_path else contextlib.nullcontext():
                self.broadcast()
                self.heartbeat(what, SLOW, phase)
                result = work()
        else:
            self.broadcast()
            if lock_path and lock_path.exists():
                with self._waiting(), Lock(lock_path):
                    pass
        result = self.broadcast(result if self.is_leader else None)
        return result

    def _report(self, error: BaseException) -> Reported:
        """Hand the failure to the watchdogs, and return their verdict, which may blame a rank that failed earlier."""
        if isinstance(error, MindYoloError):
            text = f"Rank {self.rank}: {error}"
            code = error.exit_code
        elif isinstance(error, SystemExit | KeyboardInterrupt):
            text = f"Rank {self.rank} exited early, while {self._heartbeat[0]}: {error!r}"
            code = 1
        else:
            details = "".join(traceback.format_exception(error)).rstrip()
            text = f"Rank {self.rank} failed while {self._heartbeat[0]}:\n{details}"
            code = 1
        # A broken collective is usually the echo of a failure elsewhere: let that one speak first.
        echo = isinstance(error, _PeerLost) or (isinstance(error, RuntimeError) and self._heartbeat[1] != WORK)
        with contextlib.suppress(EOFError, OSError):
            if not self._to_watchdog.poll(GRACE if echo else 0):
                self._tell(failed=text, code=code)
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
                guard_exit()
                raise self._report(error) from error
        finally:
            self._tell(done=True)
            self._watchdog.wait()
            for link in (self._to_watchdog, *self._links):
                link.close()
