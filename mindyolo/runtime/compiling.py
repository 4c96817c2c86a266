"""Compiles a cell for the device."""

import contextlib
import ctypes
import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from mindyolo.runtime.framework import Parameter, Tensor, ms, nn
from mindyolo.runtime.graph_cache import GraphCache


def _parameters_in(value: object, seen: set[int]) -> Iterator[Parameter]:
    """Also those of cells that are held in tuples, which MindSpore does not list."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Parameter):
        yield value
    elif isinstance(value, nn.Cell | tuple | list | dict):
        parts = vars(value) if isinstance(value, nn.Cell) else value
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from _parameters_in(part, seen)


def _release_freed_memory() -> None:
    with contextlib.suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


@dataclass(frozen=True)
class Compiler:
    enabled: bool = True
    level: str = "O0"
    backend: str = "ms_backend"
    cache: GraphCache | None = None

    def __call__(self, cell: nn.Cell) -> Callable[..., Any]:
        """`cell`, compiled on its first call with each set of shapes; unchanged in eager mode."""
        if not self.enabled:
            ms.runtime.launch_blocking()  # an error then surfaces at its own line; on few cores it is also faster
            return lambda *inputs: cell(*inputs)

        class Compiled(nn.Cell):
            def parameters_dict(self, recurse: bool = True) -> dict[str, Parameter]:
                return {parameter.name: parameter for parameter in _parameters_in(cell, set())}

            @ms.jit(jit_level=self.level, backend=self.backend, fullgraph=True)
            def construct(self, *inputs: Tensor) -> Tensor:
                return cell(*inputs)

        compiled: Callable[..., Any] = Compiled()
        return compiled

    def first_call(self, compiled: Any, what: str, inputs: tuple[Tensor, ...]) -> tuple[Tensor, bool]:
        """The output for new shapes, once it is there, and whether the graph came from the cache."""
        about, served = f"{what} {[(tensor.shape, str(tensor.dtype)) for tensor in inputs]}", [False]
        with contextlib.ExitStack() as stack:
            if gc.isenabled():  # the parser makes many small objects, and each collection would visit all MindSpore's
                gc.disable()
                stack.callback(gc.enable)
            if self.cache:
                served = stack.enter_context(self.cache.compiling(about, compiled))
            output = compiled(*inputs)
            output.asnumpy()  # kernels are built on their first run
        _release_freed_memory()
        return output, served[0]
