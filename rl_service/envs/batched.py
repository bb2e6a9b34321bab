"""Envs whose rules are written once, over a batch, and served both as a vector env and as a single one."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

METADATA = {"render_modes": ["rgb_array"], "render_fps": 10}


class BatchedEnv(gym.vector.VectorEnv):
    """Subclasses give the rules: `restart`, `advance`, `observe`, `draw` and perhaps `episode_metrics`."""

    metadata = METADATA | {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.Space,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.num_envs = num_envs
        self.single_observation_space = observation_space
        self.single_action_space = action_space
        self.observation_space = batch_space(observation_space, num_envs)
        self.action_space = batch_space(action_space, num_envs)
        self.max_episode_steps = max_episode_steps or np.inf
        self.render_mode = render_mode
        self.everyone = np.arange(num_envs)
        self.elapsed = np.zeros(num_envs, np.int64)

    def restart(self, envs: np.ndarray) -> None:
        raise NotImplementedError

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Takes one step in every env, and returns rewards, terminated and an info of columns."""
        raise NotImplementedError

    def observe(self) -> np.ndarray:
        raise NotImplementedError

    def draw(self, env: int) -> np.ndarray:
        raise NotImplementedError

    def episode_metrics(self) -> dict[str, np.ndarray]:
        """New arrays with each env's figures for its episode so far."""
        return {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.elapsed[:] = 0
        self.restart(self.everyone)
        return self.observe(), {}

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        rewards, terminated, columns = self.advance(np.asarray(actions))
        info: dict[str, Any] = columns
        self.elapsed += 1
        truncated = self.elapsed >= self.max_episode_steps
        ended = terminated | truncated
        if ended.any():
            info |= {"final_obs": self.observe(), "_final_obs": ended}
            info["episode_metrics"] = self.episode_metrics()
            self.elapsed[ended] = 0
            self.restart(np.flatnonzero(ended))
        return self.observe(), rewards, terminated, truncated, info

    def render(self) -> tuple[Any, ...]:
        return tuple(self.draw(env) for env in range(self.num_envs))


class BatchOfOne(gym.Env):
    metadata = METADATA
    rules_class: ClassVar[type[BatchedEnv]]

    def __init__(self, render_mode: str | None = None, **kwargs: Any) -> None:
        self.rules = self.rules_class(render_mode=render_mode, **kwargs)
        self.observation_space = self.rules.single_observation_space
        self.action_space = self.rules.single_action_space
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.rules.np_random = self.np_random
        return self.rules.reset()[0][0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        rewards, terminated, columns = self.rules.advance(np.asarray(action)[None])
        info = {name: column[0].item() for name, column in columns.items()}
        info["episode_metrics"] = {k: float(v[0]) for k, v in self.rules.episode_metrics().items()}
        return self.rules.observe()[0], float(rewards[0]), bool(terminated[0]), False, info

    def render(self) -> Any:
        return self.rules.draw(0) if self.render_mode else None


def draw_cells(colours: np.ndarray, cell_pixels: int = 24) -> np.ndarray:
    """Enlarges a [rows, columns, 3] grid of colours, with a thin line between cells."""
    image = colours.astype(np.uint8).repeat(cell_pixels, 0).repeat(cell_pixels, 1)
    image[::cell_pixels] = image[:, ::cell_pixels] = 60
    return image
