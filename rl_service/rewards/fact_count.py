"""A count of facts: r = 1 / sqrt(1 + N(f)), for the rarest fact f of s' that is new in this episode, or else 0.

A fact is one entry of the observation with its value, and N counts the steps that were paid for it. Whole states can
be made new without end by moving a few things about, but facts soon run out.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rl_service.networks.binning import reached_then_starts
from rl_service.rewards.base import Transitions
from rl_service.rewards.count import Count, CountSettings

_NOTHING_NEW = 0


class FactCountSettings(CountSettings):
    # What is recalled is stored in single precision.
    table_size: Annotated[int, Field(ge=2, le=2**24)] = 2**18
    """Facts are hashed to this many counters. Each env also keeps a byte for each."""


class FactCount(Count):
    """Recalls the counter of f."""

    Settings = FactCountSettings
    version = 1
    bins = 32

    def new_memory(self, num_envs: int) -> np.ndarray:
        return np.zeros((num_envs, self.settings.table_size), bool)

    def recall(self, memory: np.ndarray, batch: Transitions, first: Tensor) -> Tensor:
        facts = self.binning.facts(reached_then_starts(batch.obs, batch.next_obs, first), self.multipliers)
        counters = 1 + (facts >> 32) % (self.settings.table_size - 1)
        reached = counters[: first.numel()].unflatten(0, first.shape)
        starts = iter(counters[first.numel() :].numpy())
        envs, is_new = np.arange(first.shape[1])[:, None], np.empty(reached.shape, bool)
        for time, (seen_now, firsts) in enumerate(zip(reached.numpy(), first.numpy(), strict=True)):
            for env in firsts.nonzero()[0]:
                memory[env] = False
                memory[env, next(starts)] = True
            is_new[time] = ~memory[envs, seen_now]
            memory[envs, seen_now] = True
        new = torch.from_numpy(is_new)
        rarest = self.visits[reached].where(new, torch.iinfo(self.visits.dtype).max).argmin(2, keepdim=True)
        return reached.where(new, _NOTHING_NEW).gather(2, rarest)[..., 0]

    def forward(self, batch: Transitions) -> Tensor:
        return super().forward(batch) * (self.counter_of(batch) != _NOTHING_NEW)

    def counter_of(self, batch: Transitions) -> Tensor:
        return batch.state[:, 0].long()
