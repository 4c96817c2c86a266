"""Turns a stop signal into a flag that the loop reads between updates."""

import signal
import threading
from collections.abc import Callable
from typing import Any

from mindyolo.errors import Reported
from mindyolo.io.logging import discard_dead_output
from mindyolo.io.subprocess import stop_signals
from mindyolo.runtime.interrupts import deliver_interrupt, restore_interrupt_handler


class Stopped(Reported):
    """A signal has stopped all ranks in good order, and the run is saved."""


class StopSignals:
    def __init__(self) -> None:
        self.on_signal: Callable[[], None] = lambda: None
        self._received: list[int] = []
        self._previous: dict[int, Any] = {}

    def _note(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the save
        self._received.append(number)
        discard_dead_output()  # or a hook's print() would end the run before it is saved
        self.on_signal()

    def received(self) -> int:
        """The first signal, or 0."""
        if self._previous:
            restore_interrupt_handler()
            deliver_interrupt()
        return self._received[0] if self._received else 0

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in stop_signals()}

    def close(self) -> None:
        while self._previous:
            number, handler = self._previous.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
