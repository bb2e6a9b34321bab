"""Starts and stops ViZDoom's engine, a process of its own, so that nothing of it is left behind."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import psutil
import vizdoom

from rl_service.errors import TransientError

_CRASHES = (
    vizdoom.ViZDoomErrorException,
    vizdoom.ViZDoomUnexpectedExitException,
    vizdoom.MessageQueueException,
    vizdoom.SharedMemoryException,
)
# An orphaned engine waits for ever and ignores SIGTERM. The read fails if we die without having sent a line.
_GUARD = 'read -r stopped || kill -9 "$1"; rm -rf "$2"'


class Engine:
    """Runs a game until `close`, garbage collection or the end of this process, however that comes."""

    def __init__(self, game: vizdoom.DoomGame) -> None:
        self.game = game
        self._stop: weakref.finalize | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Starts the engine if need be, and reports a crash as a fault worth another try."""
        try:
            if self._stop is None:
                self._start()
            yield
        except (*_CRASHES, vizdoom.ViZDoomIsNotRunningException) as error:
            self.close()
            raise TransientError(f"the ViZDoom engine stopped: {error}") from error

    def close(self) -> None:
        if self._stop is not None:
            self._stop()
            self._stop = None

    def _start(self) -> None:
        game = self.game
        if os.path.isfile(scenario := game.get_doom_scenario_path()):
            game.set_doom_scenario_path(os.path.abspath(scenario))
        if os.path.isfile(art := game.get_doom_game_path()):
            game.set_doom_game_path(os.path.abspath(art))
        with contextlib.ExitStack() as on_failure:
            folder = tempfile.mkdtemp(prefix="rl-service-doom-")
            on_failure.callback(shutil.rmtree, folder)
            on_failure.callback(game.close)
            # The engine writes into the folder that it starts in, and has no setting for that.
            with contextlib.chdir(folder):
                game.init()
            instance = game.get_instance_id()
            # Both sides have mapped these by now. Without names, they vanish with the last process that uses them.
            for file in Path("/dev/shm").glob(f"ViZDoom*{instance}"):
                file.unlink()
            command = ["/bin/sh", "-c", _GUARD, "doom-guard", str(_find_process(instance)), folder]
            guard = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
            on_failure.pop_all()
        self._stop = weakref.finalize(self, _stop, game, guard)


def _find_process(instance: str) -> int:
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if instance in child.cmdline():
                return int(child.pid)
    raise TransientError("the ViZDoom engine stopped as soon as it had started")


def _stop(game: vizdoom.DoomGame, guard: subprocess.Popen[bytes]) -> None:
    game.close()
    guard.communicate(b"\n")


class StockDoom(gym.Wrapper):
    """Gives ViZDoom's own envs a managed engine, a real last frame, and timeouts that are only truncations."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._engine = Engine(env.unwrapped.game)  # type: ignore[attr-defined]
        self._observation: Any = None
        self._picture: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        with self._engine.running():
            observation, info = self.env.reset(seed=seed, options=options)
            self._remember(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        game = self._engine.game
        with self._engine.running():
            observation, reward, terminated, truncated, info = self.env.step(action)
            if not game.is_episode_finished():
                self._remember(observation)
            elif getattr(self.unwrapped, "treat_episode_timeout_as_truncation", True):
                terminated = game.is_player_dead() or not game.is_episode_timeout_reached()
        return self._observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return self._picture if self.render_mode == "rgb_array" else self.env.render()

    def close(self) -> None:
        self._engine.close()
        super().close()

    def _remember(self, observation: Any) -> None:
        self._observation = observation
        if self.render_mode == "rgb_array":
            self._picture = self.env.render()
