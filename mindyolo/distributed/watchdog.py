"""A small process beside each rank that ends the job, with one message, when any rank fails, dies or hangs.

It is a process and not a thread because a rank that compiles, or waits in a collective, may hold the GIL.
Rank 0's watchdog is the hub: the others report to it, and it alone gives the verdict. One that has no peers
watches only its own rank.
"""

import contextlib
import os
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil

from mindyolo.distributed import transport
from mindyolo.distributed.heartbeat import SLOW, SUSPENDED, WARM_UP
from mindyolo.io.files import Lock
from mindyolo.io.subprocess import GRACE, parent_connection
from mindyolo.runtime.scratch import remove_abandoned

_TICK = 0.25  # seconds between checks
_LONGEST_TICK = 1.0  # after a longer gap, this process was suspended too, or the whole machine
_MEMORY_STEP = 2**20  # bytes
_NOTICE_INTERVAL = 300  # seconds between lines about one slow task; a cloud platform treats silence as a hang
_AFTER_FAILURE_TIMEOUT = 60  # seconds


@dataclass
class RankStatus:
    beats: int = 0
    """Grows whenever the rank makes progress."""
    activity: str = "starting"
    kind: int = SLOW


class Watchdog:
    def __init__(self, parent: Connection, rank: int, pid: int, timeout: float, peers: dict[int, int]) -> None:
        """`peers` maps ranks to open sockets: every other rank's on the hub, and the hub's elsewhere."""
        self.parent = parent
        self.rank = rank
        self.timeout = timeout
        self.process = psutil.Process(pid)
        self.peers = {Connection(descriptor): int(peer) for peer, descriptor in peers.items()}
        self.is_hub = rank == 0 or not peers
        self.own = RankStatus()
        self.statuses = {rank: self.own}
        self.now = 0.0
        """The seconds for which this process has been awake."""
        self.last_message = dict.fromkeys(self.peers.values(), self.now)
        self.last_progress = self.now
        self.cpu_seconds = 0.0
        self.activity_start = self.now
        self.notices = 0
        self.memory = 0
        self.log: str | None = None
        self.locks: list[str] = []
        self.memory_advice = ""
        self.after_failure: list[str] = []
        self.done = False
        self.verdict: dict[str, Any] | None = None

    def _send(self, connection: Connection, **message: Any) -> None:
        with contextlib.suppress(OSError):
            transport.send(connection, message)

    def _fail(self, text: str, code: int = 1, print_here: bool = False) -> None:
        """Send a failure to the hub. The hub, or a watchdog that has lost it, makes it the verdict and prints it."""
        if self.rank and not print_here and self.peers:
            self._send(next(iter(self.peers)), failed=text, code=code)
        elif self.verdict is None:
            self.verdict = {"text": text, "code": code}
            with contextlib.suppress(OSError):
                print(f"Error: {text}", file=sys.stderr, flush=True)
            with contextlib.suppress(OSError), open(self.log or os.devnull, "a", encoding="utf-8") as log:
                log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} ERROR {text}\n")

    def _from_parent(self) -> None:
        try:
            message = transport.receive(self.parent)
        except (EOFError, OSError):
            self.parent.close()
            advice = f" If memory ran out: {self.memory_advice}" if self.memory_advice else ""
            self._fail(
                f"Rank {self.rank} ended without warning while {self.own.activity}: "
                f"it was killed, crashed, or exited early.{advice}"
            )
            return
        if "failed" in message:
            self._fail(message["failed"], message["code"])
        elif "activity" in message:
            if message["activity"] != self.own.activity:
                self.activity_start = self.now
                self.notices = 0
            self.own.activity = message["activity"]
            self.own.kind = message["kind"]
            self._beat()
        self.log = message.get("log", self.log)
        self.locks += message.get("locks", [])
        self.memory_advice = message.get("memory_advice", self.memory_advice)
        self.after_failure = message.get("after_failure", self.after_failure)
        self.done = message.get("done", False)

    def _from_peer(self, connection: Connection) -> None:
        peer = self.peers[connection]
        try:
            message = transport.receive(connection)
        except (EOFError, OSError):
            self._peer_lost(connection)
            return
        self.last_message[peer] = self.now
        if "failed" in message:
            self._fail(message["failed"], message["code"])
        elif "verdict" in message:
            self.verdict = message["verdict"]
        elif "done" in message:
            del self.peers[connection]
            del self.last_message[peer]
            self.statuses.pop(peer, None)
        elif self.rank == 0:
            if message["beats"] != self.statuses.get(peer, RankStatus()).beats:
                self.last_progress = self.now
            self.statuses[peer] = RankStatus(**message)

    def _peer_lost(self, connection: Connection) -> None:
        peer = self.peers.pop(connection)
        text = f"Rank {peer} no longer answers: it was killed, or its host or the network is down."
        if self.rank <= 1:
            self._fail(text, print_here=True)
        else:  # the hub is gone, and only rank 1 prints the message
            self.verdict = {"text": text, "code": 1}

    def _beat(self) -> None:
        self.own.beats += 1
        self.last_progress = self.now

    def _is_computing(self, include_rank: bool) -> bool:
        """Whether the rank's children have used the processor since the last tick, or, if it counts, the rank."""
        times = self.process.cpu_times()
        children = [child for child in self.process.children(recursive=True) if child.pid != os.getpid()]
        cpu_seconds = times.children_user + times.children_system  # of those that have ended
        for child in children:
            used = child.cpu_times()
            cpu_seconds += used.user + used.system + used.children_user + used.children_system
        if include_rank:
            cpu_seconds += times.user + times.system
        change = abs(cpu_seconds - self.cpu_seconds)
        self.cpu_seconds = cpu_seconds
        return change > _TICK / 12  # an idle MindSpore wakes its threads now and then; real work takes more

    def _is_allocating(self) -> bool:
        memory = self.process.memory_info().rss
        if abs(memory - self.memory) < _MEMORY_STEP:
            return False
        self.memory = memory
        return True

    def _is_busy(self) -> bool:
        """In a warm-up the rank may be spinning in a wait, so its own use of the processor proves nothing.

        CANN builds kernels in child processes. CUDA builds them in the rank, whose memory then changes.
        """
        if self.own.kind == SLOW:
            return self._is_computing(include_rank=True) or self.process.status() == psutil.STATUS_DISK_SLEEP
        return self.own.kind == WARM_UP and (self._is_computing(include_rank=False) or self._is_allocating())

    def _observe(self) -> RankStatus:
        with contextlib.suppress(psutil.Error):
            if self.process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                return RankStatus(self.own.beats, self.own.activity, SUSPENDED)
            if self._is_busy():
                self._beat()
        return self.own

    def _print_notice(self, status: RankStatus) -> None:
        seconds = self.now - self.activity_start
        if status.kind in (SLOW, WARM_UP) and seconds // _NOTICE_INTERVAL > self.notices:
            self.notices += 1
            with contextlib.suppress(OSError):
                print(f"Still {status.activity}, after {seconds / 60:.0f} minutes.", flush=True)

    def _check_progress(self, own_status: RankStatus) -> None:
        """Ctrl-Z suspends every rank, and is no hang. One rank alone would keep the other cards idle without end."""
        statuses = self.statuses | {self.rank: own_status}
        culprit = min(statuses, key=lambda rank: (statuses[rank].kind, rank))
        status = statuses[culprit]
        if all(each.kind == SUSPENDED for each in statuses.values()):
            self.last_progress = self.now
        elif self.now - self.last_progress > self.timeout:
            state = "is frozen" if status.kind == SUSPENDED else "hangs"
            self._fail(
                f"Rank {culprit} {state}: no progress for {self.timeout:.0f} s while {status.activity}. "
                "If that may take longer, raise --hang_timeout."
            )

    def _tick(self) -> None:
        status = self._observe()
        if self.rank == 0:
            self._print_notice(status)
        for connection, peer in list(self.peers.items()):
            self._send(connection, **asdict(status))
            if self.now - self.last_message[peer] > max(self.timeout, 10):
                self._peer_lost(connection)
        if self.is_hub:
            self._check_progress(status)

    def _end_rank(self) -> None:
        """Pass the verdict on, and kill the rank unless it leaves the job by itself."""
        if self.rank == 0:
            for connection in self.peers:
                self._send(connection, verdict=self.verdict)
        self._send(self.parent, verdict=self.verdict)
        deadline = time.monotonic() + GRACE
        with contextlib.suppress(EOFError, OSError):
            while self.parent.poll(max(deadline - time.monotonic(), 0)) and time.monotonic() < deadline:
                if transport.receive(self.parent).get("done"):
                    return
            self.process.kill()
            self.parent.poll(GRACE)
        for path in map(Path, self.locks):  # a killed rank cannot remove its lock files
            lock = Lock(path)
            if path.exists() and lock.try_acquire():
                lock.release()

    def _run_after_failure(self, verdict: dict[str, Any]) -> None:
        if self.after_failure:
            command = [*self.after_failure, str(verdict["code"]), verdict["text"]]
            with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
                subprocess.run(command, capture_output=True, timeout=_AFTER_FAILURE_TIMEOUT)

    def run(self) -> None:
        ticked = time.monotonic()
        while self.verdict is None and not self.done:
            connections = list(self.peers)
            if not self.parent.closed:
                connections.append(self.parent)
            ready = wait(connections, _TICK)
            if self.parent in ready:
                self._from_parent()
            for connection in [peer for peer in self.peers if peer in ready]:
                self._from_peer(connection)
            if (elapsed := time.monotonic() - ticked) >= _TICK:
                ticked += elapsed
                self.now += min(elapsed, _LONGEST_TICK)
                self._tick()
        if self.verdict is not None:
            with contextlib.suppress(psutil.Error, OSError):
                self._end_rank()
            remove_abandoned()
            self._run_after_failure(self.verdict)
        else:
            for connection in self.peers:
                self._send(connection, done=True)


def main() -> None:
    parent = parent_connection()
    with contextlib.suppress(EOFError, psutil.NoSuchProcess):
        Watchdog(parent, **transport.receive(parent)).run()
