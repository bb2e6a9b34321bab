"""Experience, as NumPy arrays on its way to the Learner and as tensors once there."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_service.core.columns import Columns


@dataclass
class Steps[A](Columns):
    """What rewards are computed from."""

    obs: dict[str, A]
    actions: A
    next_obs: dict[str, A]
    """Where the action led, also if the episode ended there."""
    task_reward: A
    died: A
    """The episode terminated with no success, or the game restarted within it."""
    states: dict[str, A]
    """Each reward's per-episode state before the step."""
    info: dict[str, A]
    """The entries of the env's `info` that rewards have named."""


@dataclass
class Fragment[A](Steps[A]):
    """One round of sampling. Every array starts with [time, env], or after `flat` with one axis for both."""

    rewards: A
    """One raw column for each reward."""
    terminated: A
    ended: A
    """By termination or by a time limit."""
    episode_step: A
    log_prob: A | None
    """Of the action, under the policy that took it. Kept by the algorithms that learn from it."""

    def steps(self) -> Steps[A]:
        return Steps(self.obs, self.actions, self.next_obs, self.task_reward, self.died, self.states, self.info)

    def flat(self: Fragment[np.ndarray], device: Any = "cpu") -> Fragment[Tensor]:
        """On the CPU, the tensors share the fragment's memory."""
        flat: Any = self.map(lambda x: torch.from_numpy(np.ascontiguousarray(x)).flatten(0, 1).to(device))
        return flat
