"""A count bonus: 1 / sqrt(1 + the visits so far to the cell that the next state falls in)."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from rl_service.networks.binning import Binning, draw_multipliers
from rl_service.networks.inputs import Tensors
from rl_service.networks.moments import sum_across_learners
from rl_service.rewards.base import Bonus, RewardSettings, Transitions
from rl_service.settings import Count as PositiveCount
from rl_service.settings import Positive


class BinSettings(RewardSettings):
    bin_width: Positive | None = None
    """Each feature is rounded to a multiple of this. By default it follows a number's spread. Pixels get 0.1."""
    image_size: tuple[PositiveCount, PositiveCount] = (8, 11)
    """The height and width to which images are shrunk, in grey and within [0, 1], before they are rounded."""


class Counting(Bonus):
    """A bonus that tells states apart by the cells that they fall in."""

    settings: BinSettings
    single_frame = True
    bins: ClassVar[int | None] = None

    multipliers: Tensor

    def setup(self) -> None:
        self.binning = Binning(self.spaces.parts, self.settings.image_size, self.settings.bin_width, bins=self.bins)
        self.register_buffer("multipliers", draw_multipliers(self.binning.width))

    def update_statistics(self, batch: Transitions) -> None:
        self.binning.update(batch.next_obs)

    def cell_of(self, obs: Tensors) -> Tensor:
        cells: Tensor = self.binning(obs, self.multipliers)
        return cells


class CountSettings(BinSettings):
    table_size: Annotated[PositiveCount, Field(le=2**26)] = 2**18
    """Cells are hashed to this many counters, so memory is bounded. Cells that collide share one."""


class Count(Counting):
    Settings = CountSettings
    settings: CountSettings
    counts_steps = True
    version = 3

    visits: Tensor

    def setup(self) -> None:
        super().setup()
        self.register_buffer("visits", torch.zeros(self.settings.table_size, dtype=torch.int32))

    def forward(self, batch: Transitions) -> Tensor:
        return (self.visits[self.counter_of(batch)] + 1.0).rsqrt()

    def update_statistics(self, batch: Transitions) -> None:
        super().update_statistics(batch)
        counters = self.counter_of(batch)
        new_visits = torch.zeros_like(self.visits).index_add_(0, counters, torch.ones_like(counters, dtype=torch.int32))
        self.visits += sum_across_learners(new_visits)

    def counter_of(self, batch: Transitions) -> Tensor:
        return (self.cell_of(batch.next_obs) >> 32) % self.settings.table_size
