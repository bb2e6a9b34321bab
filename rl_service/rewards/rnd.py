"""RND (Burda et al., 2018): the reward is a predictor's error in imitating a fixed random network."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from rl_service.networks.encoder import Encoder
from rl_service.networks.inputs import Inputs, Tensors
from rl_service.networks.moments import RunningMoments
from rl_service.networks.perceptron import Perceptron
from rl_service.rewards.base import Normalize, Reward, RewardSettings, Transitions
from rl_service.settings import Count

_INPUT_LIMIT = 5.0


class RNDSettings(RewardSettings):
    normalize: Normalize = "scale"
    feature_size: Count = 64
    """The width of the random network's output."""
    hiddens: list[Count] = [128, 128]  # noqa: RUF012
    """The predictor's hidden layers. The random network has only the first."""


class RND(Reward):
    Settings = RNDSettings
    settings: RNDSettings
    recordable = True
    single_frame = True

    def setup(self) -> None:
        # A random network cannot adapt to the scale of its input, so pixels too are standardised, one by one.
        self.images = {name: part for name, part in self.spaces.parts.items() if part.kind == "image"}
        self.pixel_moments = nn.ModuleList(RunningMoments(*part.shape) for part in self.images.values())
        as_floats = {name: replace(part, dtype=np.dtype(np.float32), scale=1.0) for name, part in self.images.items()}
        self.inputs = Inputs(self.spaces.parts | as_floats, normalize=True, limit=_INPUT_LIMIT)
        self.target = self._network(self.settings.hiddens[:1]).requires_grad_(False)
        self.predictor = self._network(self.settings.hiddens)

    def forward(self, batch: Transitions) -> Tensor:
        inputs = self._standardize(batch.next_obs)
        return mse_loss(self.predictor(inputs), self.target(inputs), reduction="none").mean(1)

    def loss(self, batch: Transitions) -> Tensor:
        return self(batch).mean()

    def update_statistics(self, batch: Transitions) -> None:
        self.inputs.update(batch.next_obs)
        for (name, part), moments in zip(self.images.items(), self.pixel_moments, strict=True):
            moments.update(batch.next_obs[name] * part.scale)  # type: ignore[operator]

    def _standardize(self, obs: Tensors) -> Tensors:
        pairs = zip(self.images.items(), self.pixel_moments, strict=True)
        return self.inputs(obs | {name: moments(obs[name] * p.scale, _INPUT_LIMIT) for (name, p), moments in pairs})

    def _network(self, hiddens: list[int]) -> nn.Module:
        encoder = Encoder(self.inputs)
        return nn.Sequential(encoder, Perceptron([encoder.width, *hiddens, self.settings.feature_size], output_gain=1))
