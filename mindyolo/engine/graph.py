"""Runs a cell compiled, and announces each compilation."""

import logging
import time
from collections.abc import Callable
from typing import Any

from mindyolo.runtime import watchdog
from mindyolo.runtime.compiling import Compiler, wait_for_device
from mindyolo.runtime.framework import Tensor, nn

logger = logging.getLogger(__name__)
Doing = Callable[[str, int], None]


class Graph:
    def __init__(self, what: str, cell: nn.Cell, compiler: Compiler, doing: Doing) -> None:
        self._what, self._run, self._compiler, self._doing = what, compiler(cell), compiler, doing
        self.cell = cell
        self.compiled_shapes: set[tuple[Any, ...]] = set()
        self.compile_seconds = 0.0

    def _announce_first_run(self) -> None:
        self._doing(f"compiling the kernels of {self._what}, in its first run", watchdog.WARM_UP)

    def __call__(self, *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        if not self._compiler.enabled or shapes in self.compiled_shapes:
            return self._run(*inputs)
        self._doing("waiting for the device", watchdog.WARM_UP)
        wait_for_device()  # or the compiler would, and a hang in earlier work would pass for compiling
        size = f" for {shapes[0][3]}x{shapes[0][2]} images" if len(shapes[0]) == 4 else ""
        again = " with another room for boxes" * any(shapes[0] == known[0] for known in self.compiled_shapes)
        logger.info("Compiling %s%s%s ...", self._what, size, again)
        self._doing(f"compiling {self._what}", watchdog.SLOW)
        start = time.monotonic()
        output, stored = self._compiler.first_call(self._run, self._what, inputs, self._announce_first_run)
        seconds = time.monotonic() - start
        logger.info("Compiled in %.1f s%s.", seconds, ", from the cache" * stored)
        self.compile_seconds += seconds
        self.compiled_shapes.add(shapes)
        return output
