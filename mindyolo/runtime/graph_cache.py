"""Keeps compiled graphs between runs.

MindSpore's own cache finds a graph by the order of compilation, and notices few changes, so it would run the wrong one.
Here a graph is stored under a digest of all that shapes it, and shown to MindSpore only while that graph is compiled.
"""

import contextlib
import functools
import hashlib
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from mindyolo.io.files import write_atomic
from mindyolo.runtime.ms import ms, nn

_KEEP_DAYS = 30
_SCRATCH = Path(tempfile.gettempdir(), f"mindyolo-graphs-{secrets.token_hex(8)}")  # MindSpore reads its path once
_SHOWN = _SCRATCH / "own" / "graph_cache"
_SOURCE = _SHOWN / "source"  # stands for the user's script, whose text MindSpore would compare
_next_number = [0]  # MindSpore's count of the compilations that have used its cache


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


@functools.cache
def _code() -> bytes:
    return _digest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def _names_every_parameter(compiled: nn.Cell) -> bool:
    """A stored graph finds its parameters by name in its cell, and would silently make do without one."""
    phase = compiled.phase_cache[compiled.phase]
    named = compiled.parameters_dict()
    used = ms.graph.api.JitExecutor_.get_instance().get_params(phase)
    return all(named.get(name) is parameter for name, parameter in used.items())


def _show(stored: bytes | None, rank: int) -> bool:
    """Lays out the folder that MindSpore will look in. False if the disk has no room for it."""
    with contextlib.suppress(OSError):
        _SCRATCH.mkdir(mode=0o700)
        _SHOWN.mkdir(parents=True)
        for number in {"0", str(rank), os.environ.get("RANK_ID", "0")}:
            (_SCRATCH / f"rank_{number}").symlink_to("own")
        _SOURCE.write_bytes(b"unchanged")
        files = {
            "compile_dependency.hash": _digest(_digest(b"unchanged")),
            # After one absent graph MindSpore would load no other; one that it cannot read is simply compiled.
            f"compile_cache_{_next_number[0]}.mindir": stored or b"\xff",
        }
        for name, content in files.items():
            (_SHOWN / name).write_bytes(content)
            (_SHOWN / f"MS_WORKER{name}").symlink_to(name)  # its name in MindSpore's own kind of cluster
        return True
    return False


@contextlib.contextmanager
def _without_false_alarm(stored: bytes | None) -> Iterator[None]:
    """MindSpore logs an absent graph as an error. A run on CPU needs no such log, which is on only for the cards."""
    if stored or ms.get_context("device_target") != "CPU" or ms.log.get_level() != "3":
        yield
        return
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)


def _graph_times() -> dict[Path, int]:
    return {file: file.lstat().st_mtime_ns for file in _SHOWN.glob("*compile_cache_*.mindir")}


def can_cache() -> bool:
    """It takes private functions, and has been checked on this layout of MindSpore alone."""
    return hasattr(getattr(getattr(ms, "graph", None), "api", None), "_get_compile_cache_dep_files")


@dataclass(frozen=True)
class GraphCache:
    folder: Path
    about: str
    """Every setting that may shape a graph."""

    def _read(self, path: Path) -> bytes | None:
        with contextlib.suppress(OSError):
            checksum, _, graph = path.read_bytes().partition(b"\n")
            if checksum == _digest(graph):
                os.utime(path)
                return graph
        return None

    def _write(self, path: Path, graph: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the next run its time, and no more
            write_atomic(path, _digest(graph) + b"\n" + graph)
            for other in self.folder.iterdir():
                if other.stat().st_mtime < time.time() - _KEEP_DAYS * 86400:
                    other.unlink()

    @contextlib.contextmanager
    def compiling(self, what: str, compiled: nn.Cell) -> Iterator[list[bool]]:
        """Surrounds one graph's compilation. Afterwards the list that it gave holds whether a stored graph served."""
        group = ms.communication
        rank, ranks = (group.get_rank(), group.get_group_size()) if group.GlobalComm.INITED else (0, 1)
        name = _digest(_code() + ascii((ms.__version__, self.about, rank, ranks, what)).encode())[:32].decode()
        path = self.folder / f"{name}.graph"
        served = list[bool]()
        stored = self._read(path)
        settings = {"MS_COMPILER_CACHE_ENABLE": "1", "MS_COMPILER_CACHE_PATH": str(_SCRATCH)}
        try:
            if not _show(stored, rank):
                yield [False]
                return
            before = _graph_times()
            _next_number[0] += 1
            with (
                mock.patch.dict(os.environ, settings),
                mock.patch.object(ms.graph.api, "_get_compile_cache_dep_files", lambda: [str(_SOURCE)]),
                _without_false_alarm(stored),
            ):
                yield served
            made = [file for file, written in _graph_times().items() if written != before.get(file)]
            served.append(bool(stored) and not made)
            if len(made) == 1 and _names_every_parameter(compiled):
                _next_number[0] = int(made[0].stem.rpartition("_")[2]) + 1
                if shutil.disk_usage(_SCRATCH).free:  # MindSpore says nothing when a full disk cuts its file short
                    self._write(path, made[0].read_bytes())
        finally:
            shutil.rmtree(_SCRATCH, ignore_errors=True)
