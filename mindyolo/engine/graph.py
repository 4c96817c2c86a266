"""Runs a cell compiled, and announces each compilation."""

import logging
import time
from collections.abc import Callable
from typing import Any

from mindyolo.runtime import watchdog
from mindyolo.runtime.device import Compiler
from mindyolo.runtime.framework import Tensor, nn

logger = logging.getLogger(__name__)
Doing = Callable[[str, int], None]


class Graph:
    def __init__(self, what: str, cell: nn.Cell, compiler: Compiler, doing: Doing) -> None:
        def run(*inputs: Tensor) -> Tensor:
            return cell(*inputs)

        self._what, self._run, self._compiles, self._doing = what, compiler(run), compiler.enabled, doing
        self.compiled_shapes: set[tuple[Any, ...]] = set()
        self.compile_seconds = 0.0

    def __call__(self, *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        if not self._compiles or shapes in self.compiled_shapes:
            return self._run(*inputs)
        size = f" for {shapes[0][3]}x{shapes[0][2]} images" if len(shapes[0]) == 4 else ""
        logger.info("Compiling %s%s ...", self._what, size)
        self._doing(f"compiling {self._what}", watchdog.SLOW)
        start = time.monotonic()
        output = self._run(*inputs)
        output.asnumpy()  # kernels are built on their first run
        seconds = time.monotonic() - start
        logger.info("Compiled in %.1f s.", seconds)
        self.compile_seconds += seconds
        self.compiled_shapes.add(shapes)
        return output
