"""Turns raw reward columns into what the agent is paid: weight x normalise(reward)."""

import numpy as np
import torch
from torch import Tensor, nn

from rl_service.networks.moments import RunningMoments
from rl_service.rewards.base import Reward

# `scale` follows RND. Its discount is fixed, so that the scale stays finite when the agent's gamma is 1.
_SCALE_DISCOUNT = 0.99


def extend_sums(sums: np.ndarray | float, raw: np.ndarray) -> np.ndarray:
    """The sums by whose deviation `scale` divides. Each env has one, which outlasts its episodes."""
    return raw + _SCALE_DISCOUNT * sums


class Mixer(nn.Module):
    weights: Tensor
    limits: Tensor
    standardized: Tensor
    scaled: Tensor
    paid_after_death: Tensor

    def __init__(self, rewards: list[Reward]) -> None:
        super().__init__()
        columns = {
            "weights": [reward.settings.weight for reward in rewards],
            "limits": [reward.settings.clip or torch.inf for reward in rewards],
            "standardized": [reward.settings.normalize == "standardize" for reward in rewards],
            "scaled": [reward.settings.normalize == "scale" for reward in rewards],
            "paid_after_death": [reward.paid_after_death for reward in rewards],
        }
        for name, values in columns.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.needs_moments = any(columns["standardized"]) or any(columns["paid_after_death"])
        self.needs_sums = any(columns["scaled"])
        self.pays_after_death = any(columns["paid_after_death"])
        self.moments = RunningMoments(len(rewards))
        self.sum_moments = RunningMoments(len(rewards))
        self.discounted_sums: np.ndarray | float = 0.0

    def update(self, raw: np.ndarray) -> None:
        """Takes in new [time, env, reward] columns."""
        sums = raw.astype(np.float64)
        for row in sums if self.needs_sums else ():
            row[:] = self.discounted_sums = extend_sums(self.discounted_sums, row)
        self.take_in(*(torch.tensor(x, device=self.weights.device).flatten(0, 1) for x in (raw, sums)))

    def take_in(self, raw: Tensor, discounted_sums: Tensor) -> None:
        if self.needs_moments:
            self.moments.update(raw)
        if self.needs_sums:
            self.sum_moments.update(discounted_sums)

    def forward(self, raw: Tensor) -> Tensor:
        """[..., reward] columns, normalised and weighted but not yet summed."""
        if self.needs_moments:
            raw = torch.where(self.standardized, (raw - self.moments.mean) / self.moments.std, raw)
        if self.needs_sums:
            raw = torch.where(self.scaled, raw / self.sum_moments.std, raw)
        return raw.clamp(-self.limits, self.limits) * self.weights

    def pay(self, raw: Tensor, fatal: Tensor, discount_left: Tensor | float) -> Tensor:
        """[..., reward] columns, as `forward` gives them, with what a death costs added to its step.

        `fatal` marks the steps on which an episode terminated with no success. Some rewards go on being paid after
        those, for `discount_left` discounted steps. That pay is never better than a deviation below the mean, for in
        some envs life is as surprising as noise.
        """
        paid: Tensor = self(raw)
        if not self.pays_after_death:
            return paid
        each_later_step: Tensor = self(torch.minimum(raw, self.moments.mean - self.moments.std)) * self.paid_after_death
        return paid + each_later_step * fatal[..., None] * discount_left
