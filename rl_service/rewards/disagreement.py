"""Disagreement (Pathak et al., ICML 2019): the reward is the variance among forward models, in random features.

Where an outcome is left to chance, the models come to agree on its mean, and so the reward fades there too.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from rl_service.networks.distillation import RandomFeatures
from rl_service.networks.dynamics import both_ends
from rl_service.networks.perceptron import Perceptron
from rl_service.rewards.base import Bonus, Transitions, WaveSettings
from rl_service.settings import Count, Positive


class DisagreementSettings(WaveSettings):
    num_models: Annotated[Count, Field(ge=2, le=64)] = 5
    """The forward models."""
    sample_share: Annotated[Positive, Field(le=1)] = 0.8
    """Each model learns from its own random share of a batch."""
    feature_size: Count = 32
    """The width of the random features."""
    hiddens: list[Count] = [64]  # noqa: RUF012
    """The hidden layers of the random network, and of each model."""


class Disagreement(Bonus):
    Settings = DisagreementSettings
    settings: DisagreementSettings
    recordable = single_frame = True
    version = 2

    def setup(self) -> None:
        size, hiddens = self.settings.feature_size, self.settings.hiddens
        self.features = RandomFeatures(self.spaces.parts, hiddens, size, self.settings.octaves)
        sizes = [size + self.actions.width, *hiddens, size]
        self.models = nn.ModuleList(Perceptron(sizes, output_gain=1) for _ in range(self.settings.num_models))

    def forward(self, batch: Transitions) -> Tensor:
        return self.predictions(self.features(batch.obs), batch.actions).var(0, correction=0).mean(1)

    def loss(self, batch: Transitions) -> Tensor:
        features, next_features = self.features(both_ends(batch.obs, batch.next_obs)).chunk(2)
        errors = (self.predictions(features, batch.actions) - next_features).square().mean(2)
        return (errors * (torch.rand_like(errors) < self.settings.sample_share)).mean()

    def predictions(self, features: Tensor, actions: Tensor) -> Tensor:
        """[model, batch, feature]."""
        inputs = torch.cat([features, self.actions.encode(actions)], 1)
        return torch.stack([model(inputs) for model in self.models])

    def update_statistics(self, batch: Transitions) -> None:
        self.features.update(batch.next_obs)
