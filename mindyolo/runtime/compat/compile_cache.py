"""Makes MindSpore's compile cache load or save exactly one graph.

MindSpore finds a graph by the order of compilation, and notices few changes, so it would run the wrong one. So it gets
a temporary folder that holds only the graph that we have chosen, and only while that graph is compiled.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from mindyolo.runtime.compat.execution import replaced
from mindyolo.runtime.ms import ms, nn
from mindyolo.runtime.scratch import new_scratch_path, scratch_folder

_SCRIPT_TEXT = b"unchanged"
# After one absent graph MindSpore would load no other. One that it cannot read is simply compiled.
_UNREADABLE_GRAPH = b"\xff"


@dataclass
class _ProcessState:
    """A copy of what MindSpore keeps in C++ for the whole process, where it can be neither read nor reset."""

    root: Path
    """The cache folder. MindSpore reads its path once."""
    next_number: int = 0
    """The number of compilations that have used the cache. It is part of the next graph's file name."""


_PROCESS = _ProcessState(new_scratch_path())
_GRAPHS = _PROCESS.root / "own" / "graph_cache"
_SCRIPT = _GRAPHS / "source"  # in place of the user's script, whose text MindSpore would compare


@dataclass
class CacheResult:
    """Filled in when the compilation has ended."""

    hit: bool = False
    """The stored graph was used."""
    new_graph: bytes | None = None
    """The graph that was compiled, if it is safe to store."""


def can_cache() -> bool:
    """Whether MindSpore has the layout of private functions on which the cache has been checked."""
    try:
        return callable(ms.graph.api._get_compile_cache_dep_files)
    except AttributeError:
        return False


def _sha256(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _names_every_parameter(compiled: nn.Cell) -> bool:
    """A stored graph finds its parameters by name in its cell, and would silently run without a missing one."""
    phase = compiled.phase_cache[compiled.phase]
    named = compiled.parameters_dict()
    used = ms.graph.api.JitExecutor_.get_instance().get_params(phase)
    return all(named.get(name) is parameter for name, parameter in used.items())


def _prepare_folder(stored: bytes | None, rank: int, cleanup: contextlib.ExitStack) -> bool:
    """Write the folder that MindSpore will look in. False if the disk is full."""
    files = {
        "compile_dependency.hash": _sha256(_sha256(_SCRIPT_TEXT)),
        f"compile_cache_{_PROCESS.next_number}.mindir": stored or _UNREADABLE_GRAPH,
    }
    try:
        cleanup.enter_context(scratch_folder(_PROCESS.root))
        _GRAPHS.mkdir(parents=True)
        for number in {"0", str(rank), os.environ.get("RANK_ID", "0")}:
            (_PROCESS.root / f"rank_{number}").symlink_to("own")
        _SCRIPT.write_bytes(_SCRIPT_TEXT)
        for name, content in files.items():
            (_GRAPHS / name).write_bytes(content)
            (_GRAPHS / f"MS_WORKER{name}").symlink_to(name)  # its name in a cluster that has a scheduler
    except OSError:
        return False
    return True


def _modification_times() -> dict[Path, int]:
    return {file: file.lstat().st_mtime_ns for file in _GRAPHS.glob("*compile_cache_*.mindir")}


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    original = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(original)


@contextlib.contextmanager
def _hide_cache_miss_error(stored: bytes | None) -> Iterator[None]:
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


@contextlib.contextmanager
def cached_compilation(compiled: nn.Cell, stored: bytes | None, rank: int) -> Iterator[CacheResult]:
    """Surrounds the call that compiles `compiled`. `stored` is the `new_graph` of an earlier run, if there is one."""
    result = CacheResult()
    with contextlib.ExitStack() as cleanup:
        if not _prepare_folder(stored, rank, cleanup):
            yield result
            return
        before = _modification_times()
        _PROCESS.next_number += 1
        with (
            _environment({"MS_COMPILER_CACHE_ENABLE": "1", "MS_COMPILER_CACHE_PATH": str(_PROCESS.root)}),
            replaced(ms.graph.api, "_get_compile_cache_dep_files", lambda: [str(_SCRIPT)]),
            _hide_cache_miss_error(stored),
        ):
            yield result
        written = [file for file, modified in _modification_times().items() if modified != before.get(file)]
        result.hit = bool(stored) and not written
        if len(written) == 1 and _names_every_parameter(compiled):
            number = int(written[0].stem.rpartition("_")[2])
            _PROCESS.next_number = number + 1
            if shutil.disk_usage(_PROCESS.root).free:  # MindSpore says nothing when a full disk truncates its file
                result.new_graph = written[0].read_bytes()
