"""An episodic count: 1 / sqrt(N(s')), or 1 if N(s') = 1, where N counts this episode's visits, this one included."""

from torch import Tensor

from rl_service.networks.binning import EpisodeVisits, reached_then_starts
from rl_service.rewards.base import Transitions
from rl_service.rewards.count import BinSettings, Counting


class CountingInEpisodes(Counting):
    """Recalls N(s')."""

    def new_memory(self, num_envs: int) -> EpisodeVisits:
        return EpisodeVisits(num_envs)

    def recall(self, memory: EpisodeVisits, batch: Transitions, first: Tensor) -> Tensor:
        return memory.add(self.cell_of(reached_then_starts(batch.obs, batch.next_obs, first)), first)


class EpisodicCountSettings(BinSettings):
    first_visit: bool = False
    """Pays 1 for an episode's first visit to a cell, and nothing for later ones."""


class EpisodicCount(CountingInEpisodes):
    Settings = EpisodicCountSettings
    settings: EpisodicCountSettings
    rescored = False
    version = 2

    def forward(self, batch: Transitions) -> Tensor:
        visits = batch.state[:, 0]
        return visits == 1 if self.settings.first_visit else visits.rsqrt()
