"""Turns a stop signal into a flag that the loop reads between updates."""

import signal
import threading
from collections.abc import Callable
from typing import Any

from mindyolo.io.subprocess import STOP_SIGNALS


class StopSignals:
    def __init__(self) -> None:
        self.received = 0
        self.on_signal: Callable[[], None] = lambda: None
        self._previous: dict[int, Any] = {}

    def _note(self, number: int, frame: object) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the save
        self.received = number
        self.on_signal()

    def install(self) -> None:
        """May be called again: MindSpore takes SIGINT for itself when it starts a runtime."""
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                self._previous.setdefault(number, signal.signal(number, self._note))

    def close(self) -> None:
        while self._previous:
            number, handler = self._previous.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
