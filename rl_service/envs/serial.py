"""Ordinary Gymnasium envs as a batch. SyncVectorEnv would spend longer merging infos than small envs take to step."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rl_service.core.entries import MASK
from rl_service.envs.faults import Watch
from rl_service.envs.generators import Generators
from rl_service.envs.info import info_rows
from rl_service.envs.spaces import Arrays, Spaces
from rl_service.envs.step import Ending, EnvBatch, Step
from rl_service.seeding import derive_seed


class SerialBatch(EnvBatch):
    def __init__(
        self,
        envs: list[gym.Env[Any, Any]],
        spaces: Spaces,
        generators: Generators | None = None,
        first: int = 0,
        checked: bool = False,
    ) -> None:
        """`first` is the number of its first env within a larger batch. Checks cost as much as a step of CartPole."""
        self.envs, self.num_envs, self.spaces = envs, len(envs), spaces
        self.generators, self.first, self.checked = generators or Generators(), first, checked
        self.watch = Watch(spaces.parts, self.num_envs, first)
        self._everyone, self._nobody_died = range(self.num_envs), np.zeros(self.num_envs, bool)

    def reset(self, seed: int) -> Arrays:
        self.generators.seed(derive_seed(seed, "global", self.first))
        return self.start(self._everyone, [derive_seed(seed, self.first + i) for i in self._everyone])

    def step(self, actions: np.ndarray) -> Step:
        self.generators.take()
        results = self.step_each(self.spaces.action_layout.for_each_env(actions))
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        self.watch.steps += 1
        if self.checked:
            self.watch.check_rewards(rewards)
        # Copied before any reset, since an env may hand out one array again and again.
        next_obs = self.observe(self._everyone, observations, infos)
        info = info_rows(self.info_keys, infos) if self.info_keys else {}
        died = np.array([info.get("died", False) for info in infos], bool) if any(infos) else self._nobody_died
        if not (any(terminated) or any(truncated)):
            return Step(next_obs, rewards, died, None, info)
        ended = [i for i in self._everyone if terminated[i] or truncated[i]]
        metrics = [self.watch.metrics(i, infos[i]) for i in ended]
        first_obs = self.start(ended, [None] * len(ended))
        ending = Ending(np.array(ended), np.array([terminated[i] for i in ended], bool), first_obs, metrics)
        return Step(next_obs, rewards, died, ending, info)

    def close(self) -> None:
        for env in self.envs:
            env.close()
        self.generators.release()

    def start(self, envs: Sequence[int], seeds: Sequence[int | None]) -> Arrays:
        self.watch.restart(envs)
        return self.observe(envs, *zip(*self.reset_each(envs, seeds), strict=True))

    def reset_each(self, envs: Sequence[int], seeds: Sequence[int | None]) -> list[tuple[Any, ...]]:
        return [self.envs[i].reset(seed=seed) for i, seed in zip(envs, seeds, strict=True)]

    def step_each(self, actions: Sequence[Any]) -> list[tuple[Any, ...]]:
        return [env.step(action) for env, action in zip(self.envs, actions, strict=True)]

    def frames(self, observations: Sequence[Any]) -> Arrays:
        return self.spaces.stack(list(observations))

    def observe(self, envs: Sequence[int], observations: Sequence[Any], infos: Sequence[Any]) -> Arrays:
        frames = self.watch.stack(envs, observations) if self.checked else self.frames(observations)
        if mask := self.spaces.mask:
            seen = zip(envs, observations, infos, strict=True)
            frames[MASK] = np.array([mask.read(self.envs[i], observation, info) for i, observation, info in seen])
        return frames
