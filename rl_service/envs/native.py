"""Our own vector envs as a batch. They are known to be tidy, so nothing is spent on checks."""

import gymnasium as gym
import numpy as np

from rl_service.envs.info import info_columns
from rl_service.envs.spaces import Arrays, Spaces
from rl_service.envs.step import Ending, EnvBatch, Step


class NativeBatch(EnvBatch):
    """A vector env that steps all its copies at once, in Gymnasium's same-step autoreset mode."""

    def __init__(self, envs: gym.vector.VectorEnv, spaces: Spaces) -> None:
        self.envs = envs
        self.num_envs = envs.num_envs
        self.spaces = spaces
        self._nobody_died = np.zeros(self.num_envs, bool)

    def reset(self, seed: int) -> Arrays:
        return self.spaces.split(self.envs.reset(seed=seed)[0])

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, terminated, truncated, info = self.envs.step(actions)
        next_obs = self.spaces.split(observations)
        died = info.get("died", self._nobody_died)
        named = info_columns(self.info_keys, info, self.num_envs)
        ended = np.flatnonzero(terminated | truncated)
        if not len(ended):
            return Step(next_obs, rewards, died, None, named)
        first_obs = {name: array[ended] for name, array in next_obs.items()}
        for name, array in self.spaces.split(info["final_obs"]).items():
            next_obs[name][ended] = array[ended]
        columns = info.get("episode_metrics", {})
        metrics = [{name: float(column[i]) for name, column in columns.items()} for i in ended]
        return Step(next_obs, rewards, died, Ending(ended, terminated[ended], first_obs, metrics), named)

    def close(self) -> None:
        self.envs.close()
