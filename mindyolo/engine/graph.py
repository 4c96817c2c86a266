"""Runs a cell compiled, and announces each compilation."""

import logging
import time
from typing import Any

from mindyolo.distributed.heartbeat import SLOW, WARM_UP, Heartbeat, Phase
from mindyolo.runtime.compile import Compiler, wait_for_device
from mindyolo.runtime.ms import Tensor, nn

logger = logging.getLogger(__name__)


class Graph:
    def __init__(self, what: str, cell: nn.Cell, compiler: Compiler, heartbeat: Heartbeat) -> None:
        self._what = what
        self._run = compiler(cell)
        self._compiler = compiler
        self._heartbeat = heartbeat
        self.cell = cell
        self.compiled_shapes: set[tuple[Any, ...]] = set()
        self.compile_seconds = 0.0

    def _announce_first_run(self) -> None:
        self._heartbeat(f"compiling the kernels of {self._what}, in its first run", WARM_UP, Phase.COMPILING)

    def __call__(self, *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        if not self._compiler.enabled or shapes in self.compiled_shapes:
            return self._run(*inputs)
        self._heartbeat("waiting for the device", WARM_UP, Phase.COMPILING)
        wait_for_device()  # or the compiler would, and a hang in earlier work would pass for compiling
        size = f" for {shapes[0][3]}x{shapes[0][2]} images" if len(shapes[0]) == 4 else ""
        again = " with another room for boxes" * any(shapes[0] == known[0] for known in self.compiled_shapes)
        logger.info("Compiling %s%s%s ...", self._what, size, again)
        self._heartbeat(f"compiling {self._what}", SLOW, Phase.COMPILING)
        start = time.monotonic()
        output, stored = self._compiler.first_call(self._run, self._what, inputs, self._announce_first_run)
        seconds = time.monotonic() - start
        logger.info("Compiled in %.1f s%s.", seconds, ", from the cache" * stored)
        self.compile_seconds += seconds
        self.compiled_shapes.add(shapes)
        return output
