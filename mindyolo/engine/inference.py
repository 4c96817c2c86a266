"""The forward pass of inference: from a batch of images to decoded outputs."""

import functools
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from mindyolo.distributed.heartbeat import WARM_UP, Heartbeat, Phase
from mindyolo.engine.graph import Graph
from mindyolo.models import Network
from mindyolo.runtime.compile import Compiler
from mindyolo.runtime.ms import Tensor, nn
from mindyolo.tasks.base import Outputs, Task


class Forward(Protocol):
    """The native network, or an exported file in its place."""

    @property
    def has_objectness(self) -> bool: ...

    def __call__(self, images: np.ndarray) -> Outputs:
        """From (batch, 3, height, width) uint8 to what `Head.predict` gives, by name."""


class Inference(nn.Cell):
    def __init__(self, network: Network) -> None:
        super().__init__(auto_prefix=False)
        self.network = network
        self.head = network.head

    def construct(self, images: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self.head.predict(self.network(images))
        return outputs[0] if len(outputs) == 1 else outputs


class NativeForward:
    def __init__(self, network: Callable[[], Network], task: Task, compiler: Compiler, heartbeat: Heartbeat) -> None:
        """`network` makes one of its own when that is first needed, so evaluation cannot disturb training."""
        self._make_network = network
        self._output_names = task.outputs
        self._compiler = compiler
        self._heartbeat = heartbeat

    @functools.cached_property
    def network(self) -> Network:
        self._heartbeat("building the network", WARM_UP)
        return self._make_network()

    @functools.cached_property
    def graph(self) -> Graph:
        return Graph("the network for evaluation", Inference(self.network), self._compiler, self._heartbeat)

    @property
    def has_objectness(self) -> bool:
        return self.network.head.has_objectness

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        network = self.network
        self._heartbeat("evaluating", WARM_UP, Phase.EVALUATING)
        network.load(dict(weights))

    def __call__(self, images: np.ndarray) -> Outputs:
        outputs = self.graph(Tensor(images))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return {name: output.asnumpy() for name, output in zip(self._output_names, outputs, strict=True)}


def each_image(outputs: Outputs, count: int) -> list[Outputs]:
    """The outputs of a batch's first `count` images, one by one."""
    return [{name: values[slot] for name, values in outputs.items()} for slot in range(count)]
