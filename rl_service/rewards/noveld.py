"""NovelD (Zhang et al., NeurIPS 2021): r = max(n(s') - alpha n(s), 0), on an episode's first visit to s'.

The novelty n is the length of RND's error.
"""

from torch import Tensor

from rl_service.networks.distillation import Distillation
from rl_service.networks.inputs import Tensors
from rl_service.rewards.base import Transitions, WaveSettings
from rl_service.rewards.count import BinSettings
from rl_service.rewards.episodic_count import CountingInEpisodes
from rl_service.settings import Count, Share


class NovelDSettings(WaveSettings, BinSettings):
    alpha: Share = 0.5
    """The share of the novelty of the state that was left which is taken off."""
    feature_size: Count = 32
    """The width of the random network's output."""
    hiddens: list[Count] = [64, 64]  # noqa: RUF012
    """The predictor's hidden layers. The random network has only the first."""


class NovelD(CountingInEpisodes):
    Settings = NovelDSettings
    settings: NovelDSettings
    recordable = True
    version = 2

    def setup(self) -> None:
        super().setup()
        settings = self.settings
        self.distillation = Distillation(self.spaces.parts, settings.hiddens, settings.feature_size, settings.octaves)

    def forward(self, batch: Transitions) -> Tensor:
        gain = self.novelty(batch.next_obs) - self.settings.alpha * self.novelty(batch.obs)
        return gain.relu() * (batch.state[:, 0] == 1)

    def loss(self, batch: Transitions) -> Tensor:
        return self.novelty(batch.next_obs).mean()

    def novelty(self, obs: Tensors) -> Tensor:
        lengths: Tensor = self.distillation(obs).norm(dim=1)
        return lengths

    def update_statistics(self, batch: Transitions) -> None:
        super().update_statistics(batch)
        self.distillation.update(batch.next_obs)
