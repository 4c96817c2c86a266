"""Compiles a cell for the device."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from mindyolo.runtime.compat.execution import before_graph_launch, synchronous_launch
from mindyolo.runtime.garbage import without_garbage_collection
from mindyolo.runtime.graph_cache import GraphCache
from mindyolo.runtime.ms import Parameter, Tensor, ms, nn, ops


def _parameters_in(value: object, seen: set[int]) -> Iterator[Parameter]:
    """Also those of cells that are held in tuples, which MindSpore does not list."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Parameter):
        yield value
    elif isinstance(value, nn.Cell):
        yield from _parameters_in(vars(value), seen)
    elif isinstance(value, dict):
        for part in value.values():
            yield from _parameters_in(part, seen)
    elif isinstance(value, tuple | list):
        for part in value:
            yield from _parameters_in(part, seen)


def _release_freed_memory() -> None:
    with contextlib.suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def wait_for_device() -> None:
    """Return once all that was launched has run. `ms.runtime.synchronize` does not work on CPU."""
    zero = Tensor([0.0], ms.float32)
    ops.add(zero, zero).asnumpy()


def _eager(cell: nn.Cell) -> Callable[..., Any]:
    def run(*inputs: Tensor) -> Any:
        with synchronous_launch():  # an error is then raised at its own line; on few cores it is also faster
            return cell(*inputs)

    return run


def _device_options() -> dict[str, bool]:
    """GPU graphs must stay in NCHW.

    The back end would move float16 maps to NHWC, where Split, BiasAdd, a broadcasting Add and a frozen norm's gradient
    still index them as NCHW, and give wrong values with no error.
    """
    return {"disable_format_transform": True} if ms.get_context("device_target") == "GPU" else {}


@dataclass(frozen=True)
class Compiler:
    enabled: bool = True
    level: str = "O0"
    backend: str = "ms_backend"
    cache: GraphCache | None = None

    def __call__(self, cell: nn.Cell) -> Callable[..., Any]:
        """`cell`, compiled on its first call with each set of shapes; unchanged in eager mode."""
        if not self.enabled:
            return _eager(cell)

        class Compiled(nn.Cell):
            def parameters_dict(self, recurse: bool = True) -> dict[str, Parameter]:
                return {parameter.name: parameter for parameter in _parameters_in(cell, set())}

            @ms.jit(jit_level=self.level, backend=self.backend, fullgraph=True, **_device_options())
            def construct(self, *inputs: Tensor) -> Tensor:
                return cell(*inputs)

        compiled: Callable[..., Any] = Compiled()
        return compiled

    def first_call(
        self, compiled: Any, what: str, inputs: tuple[Tensor, ...], on_launch: Callable[[], None]
    ) -> tuple[Any, bool]:
        """The output for new shapes, once it is there, and whether the graph came from the cache.

        `on_launch` is called when the host has compiled the graph, and the device is about to run it.
        """
        signature = [(tensor.shape, str(tensor.dtype)) for tensor in inputs]
        caching = self.cache.compiling(f"{what} {signature}", compiled) if self.cache else contextlib.nullcontext()
        # The parser makes many small objects, and each collection would visit all of MindSpore's.
        with without_garbage_collection(), caching as cached:
            with before_graph_launch(on_launch):
                output = compiled(*inputs)
            first_output = output[0] if isinstance(output, tuple) else output
            first_output.asnumpy()  # kernels are built on their first run
        _release_freed_memory()
        return output, cached is not None and cached.hit
