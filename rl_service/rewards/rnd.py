"""RND (Burda et al., 2018): the reward is a predictor's error in imitating a fixed random network."""

from torch import Tensor

from rl_service.networks.distillation import Distillation
from rl_service.rewards.base import Bonus, Normalize, Transitions, WaveSettings
from rl_service.settings import Count


class RNDSettings(WaveSettings):
    normalize: Normalize = "scale"
    feature_size: Count = 64
    """The width of the random network's output."""
    hiddens: list[Count] = [128, 128]  # noqa: RUF012
    """The predictor's hidden layers. The random network has only the first."""


class RND(Bonus):
    Settings = RNDSettings
    settings: RNDSettings
    recordable = single_frame = True
    version = 3

    def setup(self) -> None:
        settings = self.settings
        distillation = Distillation(self.spaces.parts, settings.hiddens, settings.feature_size, settings.octaves)
        self.settle(octaves=distillation.inputs.octaves)
        self.errors, self.see = distillation.forward, distillation.update
        # Stored weights have these names.
        for name, child in distillation.named_children():
            self.add_module(name, child)

    def forward(self, batch: Transitions) -> Tensor:
        return self.errors(batch.next_obs).square().mean(1)

    def loss(self, batch: Transitions) -> Tensor:
        return self(batch).mean()

    def update_statistics(self, batch: Transitions) -> None:
        self.see(batch.next_obs)
