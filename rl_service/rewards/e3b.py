"""E3B (Henaff et al., NeurIPS 2022): r = phi' M phi, where M inverts ridge I + the episode's sum of phi phi'.

The features phi learn only from guessing the action between two states, so they leave out what it cannot affect.
With `averaged`, r is multiplied by the number of terms in that sum.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from rl_service.networks.binning import reached_then_starts
from rl_service.networks.dynamics import InverseLoss, both_ends
from rl_service.networks.encoder import Encoder
from rl_service.networks.inputs import Inputs, Tensors
from rl_service.networks.perceptron import Perceptron
from rl_service.rewards.base import Bonus, RewardSettings, Transitions
from rl_service.settings import Count, Positive


class E3BSettings(RewardSettings):
    ridge: Positive = 0.1
    """The larger, the more alike the pay for new and for known states."""
    averaged: bool = True
    """Takes the mean over the episode in place of the paper's sum, so that the pay does not dwindle step by step."""
    feature_size: Count = 32
    """The width of the features. The work for each step grows with its square."""
    hiddens: list[Count] = [64]  # noqa: RUF012
    """The hidden layers of the encoder, and of the inverse model."""


class Ellipses(NamedTuple):
    inverses: Tensor
    """Each env's M. In single precision, rounding would soon make some rewards negative."""
    sizes: Tensor
    """How many states each holds."""


def add_to_ellipses(inverses: Tensor, phi: Tensor) -> Tensor:
    """Returns phi' M phi for [env, width, 1] features, and takes them into each M by Sherman and Morrison's rule."""
    u = inverses.bmm(phi)
    bonus = phi.mT.bmm(u)
    inverses.baddbmm_(u / (-1 - bonus), u.mT)
    return bonus


class E3B(Bonus):
    Settings = E3BSettings
    settings: E3BSettings
    recordable = single_frame = True
    rescored = False
    version = 2

    def setup(self) -> None:
        size, hiddens = self.settings.feature_size, self.settings.hiddens
        self.inputs = Inputs(self.spaces.parts, normalize=True)
        self.encoder = Encoder(self.inputs, torch.nn.ELU, standardize=True)
        self.projection = Perceptron([self.encoder.width, *hiddens, size], output_gain=1)
        self.inverse_model = Perceptron([2 * size, *hiddens, self.actions.width])
        self.inverse_loss = InverseLoss(self.actions)

    def new_memory(self, num_envs: int) -> Ellipses:
        empty = torch.eye(self.settings.feature_size, dtype=torch.float64) / self.settings.ridge
        return Ellipses(empty.repeat(num_envs, 1, 1), torch.zeros(num_envs))

    def recall(self, memory: Ellipses, batch: Transitions, first: Tensor) -> Tensor:
        features = self.embed(reached_then_starts(batch.obs, batch.next_obs, first)).double()[..., None]
        reached, starts = features[: first.numel()], features[first.numel() :]
        fresh = self.new_memory(len(starts)).inverses
        add_to_ellipses(fresh, starts)
        restarts = fresh.split(first.sum(1).tolist())
        bonuses, sizes = [], []
        for time, phi in enumerate(reached.unflatten(0, first.shape)):
            if len(restarts[time]):
                memory.inverses[first[time]], memory.sizes[first[time]] = restarts[time], 0
            bonuses.append(add_to_ellipses(memory.inverses, phi))
            sizes.append(memory.sizes.add_(1).clone())
        return torch.stack(bonuses).view(first.shape) * (torch.stack(sizes) if self.settings.averaged else 1)

    def forward(self, batch: Transitions) -> Tensor:
        return batch.state[:, 0]

    def loss(self, batch: Transitions) -> Tensor:
        guess = self.inverse_model(torch.cat(self.embed(both_ends(batch.obs, batch.next_obs)).chunk(2), 1))
        return self.inverse_loss.forward(guess, batch.actions)

    def update_statistics(self, batch: Transitions) -> None:
        self.inputs.update(batch.next_obs)

    def embed(self, obs: Tensors) -> Tensor:
        phi: Tensor = self.projection(self.encoder(self.inputs(obs)))
        return phi
