"""The compile cache: keeps compiled graphs between runs, each under a hash of everything that shapes it."""

import contextlib
import functools
import hashlib
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType

from mindyolo.io.files import write_atomic
from mindyolo.runtime.compat.cluster import is_group_formed
from mindyolo.runtime.compat.compile_cache import CacheResult, cached_compilation, can_cache
from mindyolo.runtime.ms import ms, nn

__all__ = ["GraphCache", "can_cache", "is_patched"]

_KEEP_SECONDS = 30 * 86400  # since a graph's last use
_COMPILED_CODE = tuple(f"mindyolo.{name}" for name in ("models", "losses", "optim", "engine.step", "runtime.operators"))
_KNOWN_PACKAGES = {"mindyolo", "mindspore", "numpy", *sys.stdlib_module_names}


def _sha256(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


@functools.cache
def _source_hash() -> bytes:
    package = Path(__file__).parents[1]
    return _sha256(b"".join(path.read_bytes() for path in sorted(package.rglob("*.py"))))


def _compiled_functions() -> Iterator[FunctionType]:
    """The functions of the modules that graphs are made from, and the methods of their cells."""
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith(_COMPILED_CODE) else ():
            is_cell = isinstance(value, type) and issubclass(value, nn.Cell)
            candidates = vars(value).values() if is_cell else [value]
            yield from (each for each in candidates if isinstance(each, FunctionType))


def is_patched() -> bool:
    """Whether a script, a notebook or a hook has replaced one of those with its own, which the hash does not cover."""
    packages = {function.__globals__.get("__name__", "").partition(".")[0] for function in _compiled_functions()}
    return not packages <= _KNOWN_PACKAGES


def _rank_and_group_size() -> tuple[int, int]:
    if not is_group_formed():
        return 0, 1
    return ms.communication.get_rank(), ms.communication.get_group_size()


@dataclass(frozen=True)
class GraphCache:
    folder: Path
    about: str
    """Every setting that may shape a graph."""

    def _read(self, path: Path) -> bytes | None:
        """None if the file is absent or damaged."""
        with contextlib.suppress(OSError):
            checksum, _, graph = path.read_bytes().partition(b"\n")
            if checksum == _sha256(graph):
                os.utime(path)
                return graph
        return None

    def _write(self, path: Path, graph: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk only makes the next run compile again
            write_atomic(path, _sha256(graph) + b"\n" + graph)
            for other in self.folder.iterdir():
                if other.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    other.unlink()

    @contextlib.contextmanager
    def compiling(self, what: str, compiled: nn.Cell) -> Iterator[CacheResult]:
        """Surrounds one graph's compilation. `what` tells it from the run's other graphs."""
        rank, group_size = _rank_and_group_size()
        key = ascii((ms.__version__, self.about, rank, group_size, what))
        name = _sha256(_source_hash() + key.encode())[:32].decode()
        path = self.folder / f"{name}.graph"
        with cached_compilation(compiled, self._read(path), rank) as result:
            yield result
        if result.new_graph:
            self._write(path, result.new_graph)
