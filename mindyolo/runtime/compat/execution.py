"""When MindSpore launches an operator or a compiled graph."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from mindyolo.runtime.ms import Tensor, ms, nn


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Give an attribute of MindSpore's another value, for the length of the block."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def before_graph_launch(callback: Callable[[], None]) -> Iterator[None]:
    """One call of MindSpore's both compiles a graph and launches it. `callback` is called between the two."""
    executor = nn.cell._pynative_executor
    launch = executor.grad_jit

    def call_back_and_launch(*inputs: Tensor) -> Any:
        callback()
        return launch(*inputs)

    with replaced(executor, "grad_jit", call_back_and_launch):
        yield


@contextlib.contextmanager
def synchronous_launch() -> Iterator[None]:
    """Each eager operator finishes before its call returns. The public `launch_blocking()` cannot be undone."""
    context = ms._c_expression.MSContext.get_instance()
    setting = ms._c_expression.ms_ctx_param.pynative_synchronize
    original = context.get_param(setting)
    context.set_param(setting, True)
    try:
        yield
    finally:
        context.set_param(setting, original)
