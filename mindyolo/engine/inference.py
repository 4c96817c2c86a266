"""From a batch of images to decoded boxes: the native network, or anything that stands in for it."""

import functools
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from mindyolo.distributed.heartbeat import WARM_UP, Heartbeat, Phase
from mindyolo.engine.graph import Graph
from mindyolo.models import Network
from mindyolo.runtime.compile import Compiler
from mindyolo.runtime.ms import Tensor, nn


class Forward(Protocol):
    @property
    def has_objectness(self) -> bool: ...

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """From (batch, 3, height, width) uint8 to what `Head.decode` gives."""


class Inference(nn.Cell):
    def __init__(self, network: Network) -> None:
        super().__init__(auto_prefix=False)
        self.network = network
        self.head = network.head

    def construct(self, images: Tensor) -> Tensor:
        return self.head.decode(self.network(images))


class NativeForward:
    def __init__(self, network: Callable[[], Network], compiler: Compiler, heartbeat: Heartbeat) -> None:
        """`network` makes one of its own when that is first needed, so evaluation cannot disturb training."""
        self._make_network = network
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

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return self.graph(Tensor(images)).asnumpy()
