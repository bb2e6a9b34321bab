"""Ends a call to an env that hangs. A thread looks at the main thread's stack, so stepping itself pays nothing."""

import atexit
import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import gymnasium as gym

_ENV_METHODS = {"__init__", "reset", "step", "render"}
_LOOK_INTERVAL_S = 0.5
# For code that gets no signal, or swallows the error.
_GRACE_S = 10.0
# Ignored by default, and hardly ever used, so it takes nothing from the program that we run in.
_SIGNAL = getattr(signal, "SIGURG", None)


class StepTimeout(RuntimeError):
    """An env took longer than `env.step_timeout_s` over one call."""


class _Watchdog:
    def __init__(self) -> None:
        self.limit_s = 0.0
        self.last_words: Callable[[str], None] | None = None
        self._message = ""
        self._is_exiting = threading.Event()

    def watch(self, limit_s: float) -> None:
        """From now on, a call to any env in the main thread may take this long."""
        if _SIGNAL is None or threading.current_thread() is not threading.main_thread():
            return
        if not self.limit_s:
            signal.signal(_SIGNAL, self._interrupt)
            thread = threading.Thread(target=self._look, name="env-watchdog", daemon=True)
            thread.start()
            atexit.register(self._end, thread)
        self.limit_s = limit_s

    def _end(self, thread: threading.Thread) -> None:
        """The thread holds the last env that it saw, which would otherwise never be freed."""
        self._is_exiting.set()
        thread.join()

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        message, self._message = self._message, ""
        if message and _env_call(frame):
            raise StepTimeout(message)

    def _look(self) -> None:
        main, call, waited_s = threading.main_thread().ident or 0, None, 0.0
        # Only Ray's workers may be ended: they are ours, and Ray reports their loss.
        is_worker = "RAY_RAYLET_PID" in os.environ
        while not self._is_exiting.wait(_LOOK_INTERVAL_S):
            if is_worker:
                # Native code that keeps the GIL would stop this thread too.
                faulthandler.dump_traceback_later(max(self.limit_s, 60) + _GRACE_S, exit=True, file=2)
            previous, call = call, _env_call(sys._current_frames().get(main))
            # Counted in looks, so that the time that a laptop sleeps is left out.
            waited_s = waited_s + _LOOK_INTERVAL_S if call is not None and call is previous else 0.0
            if call is None or waited_s < self.limit_s:
                continue
            self._message = message = (
                f"the env's {call.f_code.co_name}() did not return within {self.limit_s:g} s. "
                "If it really needs longer, raise env.step_timeout_s."
            )
            if is_worker and waited_s > self.limit_s + _GRACE_S:
                if self.last_words:
                    self.last_words(f"{StepTimeout.__name__}: {message}")
                os._exit(1)
            signal.pthread_kill(main, _SIGNAL or 0)


def _env_call(frame: FrameType | None) -> Any:
    """The outermost frame that belongs to an env, or None."""
    found = None
    while frame:
        code = frame.f_code
        if code.co_name in _ENV_METHODS and isinstance(frame.f_locals.get("self"), gym.Env | gym.vector.VectorEnv):
            found = frame
        frame = frame.f_back
    return found


watchdog = _Watchdog()
