"""A small process beside each rank that ends the job, with one message, when any rank fails, dies or hangs.

It is a process and not a thread because a rank that compiles, or waits in a collective, may hold the GIL.
Rank 0's watchdog is the hub: the others report to it, and it alone gives the verdict. One that has no peers
judges its own rank.
"""

import contextlib
import os
import sys
import time
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil

from mindyolo.distributed import transport
from mindyolo.distributed.heartbeat import FROZEN, SLOW, WARM_UP
from mindyolo.io.files import Lock
from mindyolo.io.subprocess import GRACE, parent_connection

_TICK = 0.25
_MEMORY_STEP = 2**20  # bytes
_SPEAK_EVERY = 300  # seconds of one slow task; a cloud platform takes a long silence for a hang


@dataclass
class Report:
    beats: int = 0
    """Grows whenever the rank shows life."""
    doing: str = "starting"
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
        self.own = Report()
        self.reports = {rank: self.own}
        self.heard = dict.fromkeys(self.peers.values(), time.monotonic())
        self.last_life = time.monotonic()
        self.effort = 0.0
        self.began = time.monotonic()
        self.spoken = 0
        self.memory = 0
        self.log: str | None = None
        self.locks: list[str] = []
        self.done = False
        self.verdict: dict[str, Any] | None = None

    def _tell(self, connection: Connection, **message: Any) -> None:
        with contextlib.suppress(OSError):
            transport.send(connection, message)

    def _fail(self, text: str, code: int = 1, speak: bool = False) -> None:
        if self.rank and not speak and self.peers:
            self._tell(next(iter(self.peers)), failed=text, code=code)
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
            self._fail(
                f"Rank {self.rank} ended without warning while {self.own.doing}: "
                "it was killed (by the system, if memory ran out), crashed, or exited early."
            )
            return
        if "failed" in message:
            self._fail(message["failed"], message["code"])
        elif "doing" in message:
            if message["doing"] != self.own.doing:
                self.began = time.monotonic()
                self.spoken = 0
            self.own.doing = message["doing"]
            self.own.kind = message["kind"]
            self._beat()
        self.log = message.get("log", self.log)
        self.locks += message.get("locks", [])
        self.done = message.get("done", False)

    def _from_peer(self, connection: Connection) -> None:
        peer = self.peers[connection]
        try:
            message = transport.receive(connection)
        except (EOFError, OSError):
            self._lose(connection)
            return
        self.heard[peer] = time.monotonic()
        if "failed" in message:
            self._fail(message["failed"], message["code"])
        elif "verdict" in message:
            self.verdict = message["verdict"]
        elif "done" in message:
            del self.peers[connection], self.heard[peer]
            self.reports.pop(peer, None)
        elif self.rank == 0:
            if message["beats"] != self.reports.get(peer, Report()).beats:
                self.last_life = time.monotonic()
            self.reports[peer] = Report(**message)

    def _lose(self, connection: Connection) -> None:
        peer = self.peers.pop(connection)
        text = f"Rank {peer} no longer answers: it was killed, or its host or the network is down."
        if self.rank <= 1:
            self._fail(text, speak=True)
        else:  # the hub is gone, and rank 1 speaks for all
            self.verdict = {"text": text, "code": 1}

    def _beat(self) -> None:
        self.own.beats += 1
        self.last_life = time.monotonic()

    def _is_computing(self, itself: bool) -> bool:
        """Whether the rank's children have used the processor since the last tick, or, if it counts, the rank."""
        times = self.process.cpu_times()
        children = [child for child in self.process.children(recursive=True) if child.pid != os.getpid()]
        effort = times.children_user + times.children_system + sum(sum(child.cpu_times()[:4]) for child in children)
        if itself:
            effort += times.user + times.system
        change = abs(effort - self.effort)
        self.effort = effort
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
            return self._is_computing(itself=True) or self.process.status() == psutil.STATUS_DISK_SLEEP
        return self.own.kind == WARM_UP and (self._is_computing(itself=False) or self._is_allocating())

    def _observe(self) -> Report:
        with contextlib.suppress(psutil.Error):
            if self.process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                return Report(self.own.beats, self.own.doing, FROZEN)
            if self._is_busy():
                self._beat()
        return self.own

    def _tick(self) -> None:
        now = time.monotonic()
        report = self._observe()
        if self.rank == 0 and report.kind in (SLOW, WARM_UP) and (now - self.began) // _SPEAK_EVERY > self.spoken:
            self.spoken += 1
            with contextlib.suppress(OSError):
                print(f"Still {report.doing}, after {(now - self.began) / 60:.0f} minutes.", flush=True)
        for connection, peer in list(self.peers.items()):
            self._tell(connection, **asdict(report))
            if now - self.heard[peer] > max(self.timeout, 10):
                self._lose(connection)
        if self.is_hub and now - self.last_life > self.timeout:
            rank, stuck = min((self.reports | {self.rank: report}).items(), key=lambda item: (item[1].kind, item[0]))
            self._fail(
                f"Rank {rank} {'is frozen' if stuck.kind == FROZEN else 'hangs'}: no progress for {self.timeout:.0f} s "
                f"while {stuck.doing}. If that may take longer, raise --hang_timeout."
            )

    def _end_rank(self) -> None:
        for connection in (*(self.peers if self.rank == 0 else ()), self.parent):
            self._tell(connection, verdict=self.verdict)
        deadline = time.monotonic() + GRACE
        with contextlib.suppress(EOFError, OSError):
            while self.parent.poll(max(deadline - time.monotonic(), 0)) and time.monotonic() < deadline:
                if transport.receive(self.parent).get("done"):
                    return
            self.process.kill()
            self.parent.poll(GRACE)
        for path in map(Path, self.locks):  # a killed rank cannot remove its lock files
            if path.exists() and (lock := Lock(path)).try_acquire():
                lock.release()

    def run(self) -> None:
        ticked = time.monotonic()
        while self.verdict is None and not self.done:
            ready = wait([*self.peers] if self.parent.closed else [self.parent, *self.peers], _TICK)
            if self.parent in ready:
                self._from_parent()
            for connection in [peer for peer in self.peers if peer in ready]:
                self._from_peer(connection)
            if time.monotonic() - ticked > 20 * _TICK:  # the whole job was suspended, this process too
                self.last_life = time.monotonic()
                self.heard = dict.fromkeys(self.heard, self.last_life)
            if time.monotonic() - ticked >= _TICK:
                self._tick()
                ticked = time.monotonic()
        if self.verdict is not None:
            with contextlib.suppress(psutil.Error, OSError):
                self._end_rank()
        else:
            for connection in self.peers:
                self._tell(connection, done=True)


def main() -> None:
    parent = parent_connection()
    with contextlib.suppress(EOFError, psutil.NoSuchProcess):
        Watchdog(parent, **transport.receive(parent)).run()
