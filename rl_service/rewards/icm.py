"""ICM (Pathak et al., ICML 2017): the reward is the error in predicting the features that an action leads to."""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor
from torch.nn.functional import mse_loss

from rl_service.networks.dynamics import InverseLoss, both_ends
from rl_service.networks.encoder import Encoder
from rl_service.networks.perceptron import Perceptron
from rl_service.networks.waves import InputsWithWaves
from rl_service.rewards.base import Bonus, Transitions, WaveSettings
from rl_service.settings import Count, NonNegative, Positive, Share

_INITIAL_GAIN = 0.1


class ICMSettings(WaveSettings):
    lr: Positive | None = None  # type: ignore[assignment]
    """The learning rate of its networks. By default 2e-4 if they see waves, else 1e-3."""
    eta: NonNegative = 0.01
    """Scales the reward: eta / 2 x the summed squared error of the predicted features."""
    beta: Share = 0.2
    """The loss is (1 - beta) x the inverse model's + beta x the forward model's."""
    feature_size: Count | None = None
    """By default 288 with images, else 32. Convolutions that give just this many features are used as they are."""
    hiddens: list[Count] | None = None
    """Of the inverse model, the forward model and a dense encoder. By default [256] with images, else [64]."""
    detach_features: bool = False
    """Lets only the inverse model train the encoder. The authors let both models do so."""

    @model_validator(mode="after")
    def _check_eta(self) -> Self:
        if self.normalize != "none":
            self.refuse_unused(["eta"], "on a normalised reward. Use weight, or set normalize to none.")
        return self


class ICM(Bonus):
    Settings = ICMSettings
    settings: ICMSettings
    recordable = True
    version = 4

    def setup(self) -> None:
        self.inputs = InputsWithWaves(self.spaces.parts, self.settings.octaves)
        size, hiddens = (288, [256]) if self.inputs.images else (32, [64])
        # A quick learner soon has no error left but at walls and corners, and then holds the agent there.
        lr = 2e-4 if self.inputs.octaves else 1e-3
        self.settle(feature_size=size, hiddens=hiddens, octaves=self.inputs.octaves, lr=lr)
        size, hiddens = self.settings.feature_size or size, self.settings.hiddens or []
        self.encoder = Encoder(self.inputs, torch.nn.ELU, standardize=True)
        convolutions_suffice = not self.inputs.width and self.encoder.width == size
        self.projection = (
            torch.nn.Identity() if convolutions_suffice else Perceptron([self.encoder.width, *hiddens, size])
        )
        self.inverse_model = Perceptron([2 * size, *hiddens, self.actions.width])
        self.forward_model = Perceptron([size + self.actions.width, *hiddens, size])
        self.inverse_loss = InverseLoss(self.actions)
        if self.inputs.images:
            # The forward loss is least for constant features. If it starts large, it flattens them for good.
            _shrink_output(self.encoder if convolutions_suffice else self.projection)
            _shrink_output(self.forward_model)

    def forward(self, batch: Transitions) -> Tensor:
        features, next_features = self._embed(batch)
        return self.settings.eta * self._forward_errors(features, batch.actions, next_features)

    def loss(self, batch: Transitions) -> Tensor:
        features, next_features = self._embed(batch)
        guess = self.inverse_model(torch.cat([features, next_features], 1))
        inverse_loss = self.inverse_loss(guess, batch.actions)
        if self.settings.detach_features:
            features, next_features = features.detach(), next_features.detach()
        forward_loss = self._forward_errors(features, batch.actions, next_features).mean()
        return torch.lerp(inverse_loss, forward_loss, self.settings.beta)

    def update_statistics(self, batch: Transitions) -> None:
        self.inputs.update(batch.next_obs)

    def _embed(self, batch: Transitions) -> tuple[Tensor, ...]:
        """phi(s) and phi(s'), in one pass."""
        return self.projection(self.encoder(self.inputs(both_ends(batch.obs, batch.next_obs)))).chunk(2)

    def _forward_errors(self, features: Tensor, actions: Tensor, next_features: Tensor) -> Tensor:
        predicted = self.forward_model(torch.cat([features, self.actions.encode(actions)], 1))
        return 0.5 * mse_loss(predicted, next_features, reduction="none").sum(1)


@torch.no_grad()
def _shrink_output(network: torch.nn.Module) -> None:
    *_, weight, bias = network.parameters()
    weight.mul_(_INITIAL_GAIN)
    bias.zero_()
