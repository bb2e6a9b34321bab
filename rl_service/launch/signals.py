"""Turns SIGINT, SIGTERM and SIGHUP into a request to stop. A further Ctrl-C stops at once."""

import signal
import threading
import time
from typing import Any

# `timeout` signals its command and then the whole group.
_ECHO_S = 1.0


class StopRequest:
    def __init__(self) -> None:
        self.event = threading.Event()
        self.signal, self._asked = 0, 0.0

    def __enter__(self) -> StopRequest:
        on_main_thread = threading.current_thread() is threading.main_thread()
        handled = [signal.SIGINT, signal.SIGTERM]
        # Under nohup, SIGHUP is ignored and should stay so.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            handled.append(signal.SIGHUP)
        self._previous = {number: signal.getsignal(number) for number in handled if on_main_thread}
        for number in self._previous:
            signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: Any) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: Any) -> None:
        if not self.signal:
            self.signal, self._asked = number, time.monotonic()
            self.event.set()
        # Schedulers repeat SIGTERM, and have SIGKILL for when they will wait no longer.
        elif number == signal.SIGINT and time.monotonic() > self._asked + _ECHO_S:
            raise KeyboardInterrupt
