"""Many envs stepped as one. An env that ends restarts within the same step, so every row is a real step."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from rl_service.envs.info import InfoKeys
from rl_service.envs.spaces import Arrays, Spaces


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
