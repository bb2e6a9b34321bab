"""A count bonus: 1 / sqrt(1 + the visits so far to the cell that the next state falls in)."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from rl_service.networks.features import CoarseFeatures
from rl_service.networks.inputs import Tensors
from rl_service.networks.moments import sum_across_learners
from rl_service.rewards.base import Reward, RewardSettings, Transitions
from rl_service.settings import Count as PositiveCount
from rl_service.settings import Positive


class CountSettings(RewardSettings):
    bin_width: Positive = 0.1
    """Each feature is rounded to a multiple of this. Bytes and pixels are first scaled to [0, 1]."""
    image_size: tuple[PositiveCount, PositiveCount] = (8, 11)
    """The height and width to which images are shrunk, in grey, before they are rounded."""
    table_size: Annotated[PositiveCount, Field(le=2**26)] = 2**18
    """Cells are hashed to this many counters, so memory is bounded. Cells that collide share one."""


class Count(Reward):
    Settings = CountSettings
    settings: CountSettings
    single_frame = counts_steps = True

    visits: Tensor
    multipliers: Tensor

    def setup(self) -> None:
        self.features = CoarseFeatures(self.spaces.parts, self.settings.image_size)
        self.register_buffer("visits", torch.zeros(self.settings.table_size, dtype=torch.int32))
        self.register_buffer("multipliers", torch.randint(2**62, (self.features.width,)) * 2 + 1)

    def forward(self, batch: Transitions) -> Tensor:
        return (self.visits[self.counter_of(batch.next_obs)] + 1.0).rsqrt()

    def update_statistics(self, batch: Transitions) -> None:
        counters = self.counter_of(batch.next_obs)
        new_visits = torch.zeros_like(self.visits).index_add_(0, counters, torch.ones_like(counters, dtype=torch.int32))
        self.visits += sum_across_learners(new_visits)

    def counter_of(self, obs: Tensors) -> Tensor:
        """A multiply-shift hash: the products wrap around, and their high bits are the well-mixed ones."""
        cells = (self.features(obs) / self.settings.bin_width).round().long()
        return ((cells * self.multipliers).sum(1) >> 32) % self.settings.table_size
