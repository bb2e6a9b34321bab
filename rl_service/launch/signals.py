"""Turns SIGINT, SIGTERM and SIGHUP into a request to stop. A second signal stops at once."""

import signal
import threading
import time
from typing import Any

# `timeout` signals its command and then the whole group, and systemd follows SIGTERM with SIGHUP.
_ECHO_S = 1.0


class StopRequest:
    def __init__(self) -> None:
        self.event = threading.Event()
        self.signal, self._asked = 0, 0.0

    def __enter__(self) -> StopRequest:
        on_main_thread = threading.current_thread() is threading.main_thread()
        # Under nohup, SIGHUP is ignored and should stay so.
        handled = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (
            signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
        )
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
        elif time.monotonic() > self._asked + _ECHO_S:
            raise KeyboardInterrupt
