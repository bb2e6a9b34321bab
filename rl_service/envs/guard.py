"""Stands between us and an env that someone else wrote."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import gymnasium as gym

from rl_service import plugins
from rl_service.errors import exit_as_error


class Guard:
    """Makes `sys.exit` an error like any other, and lets the trial's data files open by their bare names."""

    def __init__(self) -> None:
        self.has_data = any(not name.endswith(".py") for name in plugins.active())
        self._folder = plugins.folder()

    def __call__[T](self, function: Callable[[], T]) -> T:
        try:
            with plugins.among_files(self._folder) if self.has_data else nullcontext():
                return function()
        except SystemExit as error:
            raise exit_as_error(error, "the env") from error


class Guarded(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._call = Guard()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._call(lambda: self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        if self._call.has_data:
            return self._call(lambda: self.env.step(action))
        # Written out, since a context manager costs more than a small env's step.
        try:
            return self.env.step(action)
        except SystemExit as error:
            raise exit_as_error(error, "the env") from error

    def render(self) -> Any:
        return self._call(self.env.render)
