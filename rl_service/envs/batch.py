"""Many envs stepped as one. An env that ends restarts within the same step, so every row is a real step."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rl_service.envs.make import describe, env_kwargs, find_spec, make_env, probe_spaces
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


class EnvBatch(ABC):
    spaces: Spaces
    num_envs: int
    envs: Any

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

    def __init__(self, settings: EnvSettings, num_envs: int, render: bool = False) -> None:
        self.envs = [make_env(settings, render) for _ in range(num_envs)]
        self.num_envs = num_envs
        self.spaces = describe(self.envs[0], settings)
        self._nobody_died = np.zeros(num_envs, bool)

    def reset(self, seed: int) -> Arrays:
        return self.spaces.stack([env.reset(seed=derive_seed(seed, i))[0] for i, env in enumerate(self.envs)])

    def step(self, actions: np.ndarray) -> Step:
        each = actions.tolist() if actions.ndim == 1 and actions.dtype == np.int64 else actions
        results = [env.step(action) for env, action in zip(self.envs, each, strict=True)]
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        # Copied before any reset, since an env may hand out one array again and again.
        next_obs = self.spaces.stack(list(observations))
        died = np.array([info.get("died", False) for info in infos], bool) if any(infos) else self._nobody_died
        if not (any(terminated) or any(truncated)):
            return Step(next_obs, rewards, died, None)
        ended = [i for i in range(self.num_envs) if terminated[i] or truncated[i]]
        metrics = [{k: float(v) for k, v in infos[i].get("episode_metrics", {}).items()} for i in ended]
        first_obs = self.spaces.stack([self.envs[i].reset()[0] for i in ended])
        ending = Ending(np.array(ended), np.array([terminated[i] for i in ended], bool), first_obs, metrics)
        return Step(next_obs, rewards, died, ending)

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
        ended = np.flatnonzero(terminated | truncated)
        if not len(ended):
            return Step(next_obs, rewards, died, None)
        first_obs = {name: array[ended] for name, array in next_obs.items()}
        for name, array in self.spaces.split(info["final_obs"]).items():
            next_obs[name][ended] = array[ended]
        columns = info.get("episode_metrics", {})
        metrics = [{name: float(column[i]) for name, column in columns.items()} for i in ended]
        return Step(next_obs, rewards, died, Ending(ended, terminated[ended], first_obs, metrics))

    def close(self) -> None:
        self.envs.close()


def make_batch(settings: EnvSettings, num_envs: int) -> EnvBatch:
    spec = find_spec(settings.id)
    # Gymnasium's own vector envs restart a step late, and wrappers expect a single env.
    if not str(spec.vector_entry_point).startswith("rl_service.") or settings.wrappers:
        return SerialBatch(settings, num_envs)
    kwargs = spec.kwargs | {"max_episode_steps": spec.max_episode_steps} | env_kwargs(settings)
    create = gym.envs.registration.load_env_creator(str(spec.vector_entry_point))
    return NativeBatch(create(num_envs=num_envs, **kwargs), probe_spaces(settings))  # type: ignore[arg-type]
