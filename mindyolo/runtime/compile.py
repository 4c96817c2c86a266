"""Compiles a cell for the device."""

import contextlib
import ctypes
import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

from mindyolo.runtime.graph_cache import GraphCache
from mindyolo.runtime.ms import Parameter, Tensor, ms, nn, ops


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


def wait_for_device() -> None:
    """Return once all that was launched has run. `ms.runtime.synchronize` does not work on CPU."""
    zero = Tensor([0.0], ms.float32)
    ops.add(zero, zero).asnumpy()


@contextlib.contextmanager
def _before_launch(announce: Callable[[], None]) -> Iterator[None]:
    """One call of MindSpore's both compiles a graph and launches it. Only this private method lies between the two."""
    executor = nn.cell._pynative_executor
    launch = executor.grad_jit

    def announce_and_launch(*inputs: Tensor) -> Any:
        announce()
        return launch(*inputs)

    with mock.patch.object(executor, "grad_jit", announce_and_launch):
        yield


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
            ms.runtime.launch_blocking()  # an error then surfaces at its own line; on few cores it is also faster
            return lambda *inputs: cell(*inputs)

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
    ) -> tuple[Tensor, bool]:
        """The output for new shapes, once it is there, and whether the graph came from the cache.

        `on_launch` is called when the host has compiled the graph, and the device is about to run it.
        """
        about = f"{what} {[(tensor.shape, str(tensor.dtype)) for tensor in inputs]}"
        served = [False]
        with contextlib.ExitStack() as stack:
            if gc.isenabled():  # the parser makes many small objects, and each collection would visit all MindSpore's
                gc.disable()
                stack.callback(gc.enable)
            if self.cache:
                served = stack.enter_context(self.cache.compiling(about, compiled))
            with _before_launch(on_launch):
                output = compiled(*inputs)
            output.asnumpy()  # kernels are built on their first run
        _release_freed_memory()
        return output, served[0]
