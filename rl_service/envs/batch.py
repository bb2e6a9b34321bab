"""Many envs stepped as one. An env that ends restarts within the same step, so every row is a real step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rl_service.core.entries import MASK
from rl_service.envs.info import InfoKeys, episode_metrics, info_columns, info_rows
from rl_service.envs.make import env_kwargs, find_spec, make_env, probe_spaces
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Arrays, Spaces
from rl_service.seeding import derive_seed


class Ending(NamedTuple):
    """The envs whose episodes ended in one step."""

    envs: np.ndarray
    terminated: np.ndarray
    """For each of them: true for an end of the task, false for a time limit."""
    first_obs: Arrays
    """What each of them shows at the start of its next episode."""
    metrics: list[dict[str, float]]


class Step(NamedTuple):
    next_obs: Arrays
    """Where each action led, also in envs that then restarted."""
    rewards: Any
    died: np.ndarray
    ending: Ending | None
    info: Arrays
    """The entries that `info_keys` names."""


class EnvBatch(ABC):
    spaces: Spaces
    num_envs: int
    envs: Any
    info_keys: InfoKeys = {}  # noqa: RUF012

    @abstractmethod
    def reset(self, seed: int) -> Arrays: ...

    @abstractmethod
    def step(self, actions: np.ndarray) -> Step: ...

    @abstractmethod
    def close(self) -> None: ...

    def visit_maps(self) -> list[np.ndarray]:
        """The arrays in which envs count their steps by place, if they keep one as `visits`."""
        envs = [env.unwrapped for env in (self.envs if isinstance(self.envs, list) else [self.envs])]
        return [env.visits for env in envs if np.ndim(getattr(env, "visits", 0)) == 2]


class SerialBatch(EnvBatch):
    """Any Gymnasium env. SyncVectorEnv would spend longer merging infos than small envs take to step."""

    def __init__(self, envs: list[gym.Env[Any, Any]], spaces: Spaces) -> None:
        self.envs, self.num_envs, self.spaces = envs, len(envs), spaces
        self._everyone, self._nobody_died = range(self.num_envs), np.zeros(self.num_envs, bool)

    def reset(self, seed: int) -> Arrays:
        return self.start(self._everyone, [derive_seed(seed, i) for i in self._everyone])

    def start(self, envs: Sequence[int], seeds: Sequence[int | None]) -> Arrays:
        return self.observe(envs, *zip(*self.reset_each(envs, seeds), strict=True))

    def reset_each(self, envs: Sequence[int], seeds: Sequence[int | None]) -> list[tuple[Any, ...]]:
        return [self.envs[i].reset(seed=seed) for i, seed in zip(envs, seeds, strict=True)]

    def step_each(self, actions: Sequence[Any]) -> list[tuple[Any, ...]]:
        return [env.step(action) for env, action in zip(self.envs, actions, strict=True)]

    def frames(self, observations: Sequence[Any]) -> Arrays:
        return self.spaces.stack(list(observations))

    def observe(self, envs: Sequence[int], observations: Sequence[Any], infos: Sequence[Any]) -> Arrays:
        frames = self.frames(observations)
        if mask := self.spaces.mask:
            seen = zip(envs, observations, infos, strict=True)
            frames[MASK] = np.array([mask.read(self.envs[i], observation, info) for i, observation, info in seen])
        return frames

    def step(self, actions: np.ndarray) -> Step:
        results = self.step_each(self.spaces.action_layout.for_each_env(actions))
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        # Copied before any reset, since an env may hand out one array again and again.
        next_obs = self.observe(self._everyone, observations, infos)
        info = info_rows(self.info_keys, infos) if self.info_keys else {}
        died = np.array([info.get("died", False) for info in infos], bool) if any(infos) else self._nobody_died
        if not (any(terminated) or any(truncated)):
            return Step(next_obs, rewards, died, None, info)
        ended = [i for i in range(self.num_envs) if terminated[i] or truncated[i]]
        metrics = [episode_metrics(infos[i]) for i in ended]
        first_obs = self.start(ended, [None] * len(ended))
        ending = Ending(np.array(ended), np.array([terminated[i] for i in ended], bool), first_obs, metrics)
        return Step(next_obs, rewards, died, ending, info)

    def close(self) -> None:
        for env in self.envs:
            env.close()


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


def make_batch(settings: EnvSettings, num_envs: int, spaces: Spaces | None = None) -> EnvBatch:
    """Without `spaces`, one more env is made first, to find them."""
    spec, spaces = find_spec(settings.id), spaces or probe_spaces(settings)
    # Gymnasium's own vector envs restart a step late, and wrappers expect a single env.
    if not str(spec.vector_entry_point).startswith("rl_service.") or settings.wrappers:
        return SerialBatch([make_env(settings) for _ in range(num_envs)], spaces)
    kwargs = spec.kwargs | {"max_episode_steps": spec.max_episode_steps} | env_kwargs(settings)
    create = gym.envs.registration.load_env_creator(str(spec.vector_entry_point))
    return NativeBatch(create(num_envs=num_envs, **kwargs), spaces)  # type: ignore[arg-type]
