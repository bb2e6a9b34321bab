"""Atari games on ale-py's own vector env, which emulates and resizes in C++. Single envs run on it too."""

from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import roms
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector.utils import batch_space

from rl_service.envs.batched import BatchedEnv, BatchOfOne
from rl_service.envs.frames import Size, frame_shape
from rl_service.errors import SettingError, suggest

# Under ale-py's own names.
_DEFAULTS = {
    "img_height": 84,
    "img_width": 84,
    "grayscale": True,
    "frameskip": 4,
    "maxpool": True,
    "repeat_action_probability": 0.25,
    "noop_max": 30,
    "use_fire_reset": True,
    "episodic_life": False,
    "reward_clipping": False,
    "full_action_space": False,
    "continuous": False,
    "continuous_action_threshold": 0.5,
    "max_num_frames_per_episode": 108_000,
    "num_threads": 1,
}
_WHOLE_SCREEN: dict[str, Any] = {"img_height": 210, "img_width": 160, "grayscale": False}
_METADATA = {"render_modes": ["rgb_array"], "render_fps": 15}
_NO_FRAME_LIMIT = 2**30


class BatchedAtari(gym.vector.VectorEnv):
    """One episode is one game. Observations are single frames."""

    metadata = _METADATA | {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}

    def __init__(
        self,
        game: str,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        options = _options(kwargs)
        if max_episode_steps:
            limit = min(options["max_num_frames_per_episode"], max_episode_steps * options["frameskip"])
            options["max_num_frames_per_episode"] = limit
        # Clipped here rather than by ALE, so that the score is still known.
        self._clips_rewards = options["reward_clipping"]
        options |= {"reward_clipping": False, "stack_num": 1, "autoreset_mode": self.metadata["autoreset_mode"]}
        rom = _find_rom(game)
        self._games = _Emulators(rom, num_envs, **options)
        # The vector env gives no access to its screen, so a twin with the same seeds and actions plays in colour.
        self._twin = _Emulators(rom, num_envs, **(options | _WHOLE_SCREEN)) if render_mode else None
        self._screens = np.zeros(0)
        self._scores = np.zeros(num_envs)

        self.num_envs, self.render_mode = num_envs, render_mode
        shape = (options["img_height"], options["img_width"]) + (() if options["grayscale"] else (3,))
        self.single_observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.single_action_space = self._games.single_action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = self._games.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        # Seeding reloads the ROM, which takes as long as hundreds of steps, so later resets keep their streams.
        unseeded = seed is not None or self._np_random is None
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**30)) if unseeded else None
        self._scores[options["reset_mask"] if options else slice(None)] = 0
        if self._twin:
            self._screens = self._twin.reset(seed=seed, options=options)[0][:, 0]
        return self._games.reset(seed=seed, options=options)[0][:, 0], {}

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        frames, points, terminated, truncated, extras = self._games.step(actions)
        if self._twin:
            self._screens = self._twin.step(actions)[0][:, 0]
        self._scores += points
        info = {"lives": extras["lives"], "episode_metrics": {"score": self._scores.copy()}}
        if "final_obs" in extras:
            ended = terminated | truncated
            info |= {"final_obs": extras["final_obs"][:, 0], "_final_obs": ended}
            self._scores[ended] = 0
        rewards = np.sign(points) if self._clips_rewards else points
        return frames[:, 0], rewards.astype(float), terminated, truncated, info

    def render(self) -> tuple[Any, ...]:
        return tuple(self._screens)


class _Emulators(AtariVectorEnv):
    # The base class would write its autoreset mode into the metadata that all vector envs share.
    metadata: dict[str, Any] = {}  # noqa: RUF012


def _options(kwargs: dict[str, Any]) -> dict[str, Any]:
    for name, value in kwargs.items():
        if name not in _DEFAULTS:
            hint = "Stack frames with env.frame_stack." if name == "stack_num" else suggest(name, _DEFAULTS)
            raise SettingError(("env", "kwargs", name), f"Atari games take no '{name}'. {hint}")
        kind = type(_DEFAULTS[name])
        least = 1 if kind is int and name != "noop_max" else 0
        wanted = {bool: "true or false", int: f"a whole number from {least}", float: "a number from 0 to 1"}[kind]
        fits = type(value) in (int, float) and value <= 1 if kind is float else type(value) is kind
        if not fits or value < least:
            raise SettingError(("env", "kwargs", name), f"must be {wanted}, not {value!r}")
    return _DEFAULTS | kwargs


def _find_rom(game: str) -> str:
    known = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    name = str(game).replace("_", "").lower()
    if name not in known:
        raise SettingError("env.kwargs.game", f"unknown game '{game}'. {suggest(game, known.values())}")
    return known[name]


class Atari(gym.Env):
    metadata = _METADATA

    def __init__(self, game: str, render_mode: str | None = None, **kwargs: Any) -> None:
        self._batch = BatchedAtari(game, 1, None, render_mode, **kwargs)
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space
        self.render_mode = render_mode
        self._next_start: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        start, self._next_start = self._next_start, None
        # The batch restarts by itself when a game ends.
        if start is None or seed is not None:
            start = self._batch.reset(seed=seed)[0][0]
        return start, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        frames, rewards, terminated, truncated, info = self._batch.step(np.array([action], self.action_space.dtype))
        self._next_start = frames[0] if "final_obs" in info else None
        facts = {"lives": int(info["lives"][0]), "episode_metrics": {"score": info["episode_metrics"]["score"][0]}}
        return info.get("final_obs", frames)[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), facts

    def render(self) -> Any:
        return self._batch.render()[0] if self.render_mode else None


class BatchedEndlessAtari(BatchedEnv):
    """SMiRL's protocol: at game over the game restarts and the episode goes on. The reward is the score."""

    def __init__(self, game: str = "Assault", size: Size = (48, 64), **kwargs: Any) -> None:
        height, width = frame_shape(size)
        self._games = BatchedAtari(
            game,
            kwargs.get("num_envs", 1),
            render_mode=kwargs.get("render_mode"),
            img_height=height,
            img_width=width,
            noop_max=0,
            use_fire_reset=False,
            max_num_frames_per_episode=_NO_FRAME_LIMIT,
        )
        super().__init__(self._games.single_observation_space, self._games.single_action_space, **kwargs)
        self._deaths, self._lives, self._lives_lost = np.zeros((3, self.num_envs))
        self._seeded_from: np.random.Generator | None = None

    def restart(self, envs: np.ndarray) -> None:
        self._deaths[envs] = self._lives[envs] = self._lives_lost[envs] = 0
        if self._seeded_from is self.np_random:
            self._frames = self._games.reset(options={"reset_mask": np.isin(self.everyone, envs)})[0]
        else:
            self._seeded_from = self.np_random
            self._frames = self._games.reset(seed=int(self.np_random.integers(2**30)))[0]

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        self._frames, rewards, died, _, info = self._games.step(actions)
        self._lives_lost += died | (info["lives"] < self._lives)
        self._lives = np.where(died, 0, info["lives"])
        self._deaths += died
        return rewards, np.zeros(self.num_envs, bool), {"died": died}

    def observe(self) -> np.ndarray:
        return self._frames

    def episode_metrics(self) -> dict[str, np.ndarray]:
        return {"deaths": self._deaths.copy(), "lives_lost": self._lives_lost.copy()}

    def draw(self, env: int) -> np.ndarray:
        return self._games.render()[env]


class EndlessAtari(BatchOfOne):
    metadata = _METADATA
    rules_class = BatchedEndlessAtari
    noop_action = 0
