"""Runs a cell as a compiled graph, and announces each compilation."""

import logging
import time
from typing import Any

from mindyolo.distributed.heartbeat import SLOW, WARM_UP, Heartbeat, Phase
from mindyolo.runtime.compile import Compiler, wait_for_device
from mindyolo.runtime.interrupts import restore_interrupt_handler
from mindyolo.runtime.ms import Tensor, nn

logger = logging.getLogger(__name__)
Shapes = tuple[tuple[int, ...], ...]


class Graph:
    def __init__(self, what: str, cell: nn.Cell, compiler: Compiler, heartbeat: Heartbeat) -> None:
        self._what = what
        self._run = compiler(cell)
        self._compiler = compiler
        self._heartbeat = heartbeat
        self.compiled_shapes: set[Shapes] = set()

    def _announce(self, shapes: Shapes) -> None:
        first = shapes[0]
        size = f" for {first[3]}x{first[2]} images" if len(first) == 4 else ""
        size_is_known = any(first == known[0] for known in self.compiled_shapes)
        again = " with another number of boxes" if size_is_known else ""
        logger.info("Compiling %s%s%s ...", self._what, size, again)
        self._heartbeat(f"compiling {self._what}", SLOW, Phase.COMPILING)

    def _announce_first_run(self) -> None:
        self._heartbeat(f"compiling the kernels of {self._what}, in its first run", WARM_UP, Phase.COMPILING)

    def __call__(self, *inputs: Tensor) -> Any:
        try:
            return self._launch(inputs)
        finally:
            restore_interrupt_handler()

    def _launch(self, inputs: tuple[Tensor, ...]) -> Any:
        shapes = tuple(tensor.shape for tensor in inputs)
        if not self._compiler.enabled or shapes in self.compiled_shapes:
            return self._run(*inputs)
        self._heartbeat("waiting for the device", WARM_UP, Phase.COMPILING)
        wait_for_device()  # or the compiler would, and a hang in earlier work would pass for compiling
        self._announce(shapes)
        start = time.monotonic()
        output, cached = self._compiler.first_call(self._run, self._what, inputs, self._announce_first_run)
        logger.info("Compiled in %.1f s%s.", time.monotonic() - start, ", from the cache" if cached else "")
        self.compiled_shapes.add(shapes)
        return output
