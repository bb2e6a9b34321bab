"""Turns raw reward columns into what the agent is paid: weight x normalise(reward)."""

import numpy as np
import torch
from torch import Tensor, nn

from rl_service.networks.moments import RunningMoments
from rl_service.rewards.balance import Balance
from rl_service.rewards.base import Reward
from rl_service.rewards.registry import metric_name
from rl_service.settings import value_at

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
    balanced: Tensor
    paid_after_death: Tensor

    def __init__(self, by_name: dict[str, Reward]) -> None:
        super().__init__()
        names, settings = list(by_name), [reward.settings for reward in by_name.values()]
        self.schedules = [each.weight for each in settings]
        self.products = {i: names.index(metric_name(each.times)) for i, each in enumerate(settings) if each.times}
        """For each column that another multiplies, that other."""
        columns = {
            "weights": [value_at(schedule, 0) for schedule in self.schedules],
            "limits": [each.clip or torch.inf for each in settings],
            "standardized": [each.normalize == "standardize" for each in settings],
            "scaled": [each.normalize == "scale" for each in settings],
            "balanced": [each.normalize == "balance" for each in settings],
            "paid_after_death": [r.paid_after_death and r.settings.normalize != "balance" for r in by_name.values()],
        }
        for name, values in columns.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.needs_moments = any(columns["standardized"]) or any(columns["paid_after_death"])
        self.needs_sums = any(columns["scaled"])
        self.pays_after_death = any(columns["paid_after_death"])
        self.moments = RunningMoments(len(names))
        self.sum_moments = RunningMoments(len(names))
        self.balance = Balance(torch.tensor([name == "task" for name in names])) if any(columns["balanced"]) else None
        self.discounted_sums: np.ndarray | float = 0.0

    def follow_schedules(self, env_steps: int) -> None:
        for column, schedule in enumerate(self.schedules):
            if isinstance(schedule, list):
                self.weights[column] = value_at(schedule, env_steps)

    def multiplied[A: (Tensor, np.ndarray)](self, raw: A) -> A:
        """[..., reward] columns, with each that has `times` multiplied by its factor."""
        if not self.products:
            return raw
        products = raw * 1
        for column, factor in self.products.items():
            products[..., column] *= raw[..., factor]
        return products

    def update(self, raw: np.ndarray) -> None:
        """Takes in new [time, env, reward] columns."""
        sums = self.multiplied(raw).astype(np.float64)
        for row in sums if self.needs_sums else ():
            row[:] = self.discounted_sums = extend_sums(self.discounted_sums, row)
        self.take_in(*(torch.tensor(x, device=self.weights.device).flatten(0, 1) for x in (raw, sums)))

    def take_in(self, raw: Tensor, discounted_sums: Tensor) -> None:
        if self.needs_moments:
            self.moments.update(self.multiplied(raw))
        if self.needs_sums:
            self.sum_moments.update(discounted_sums)
        if self.balance:
            self.balance.update(self.multiplied(raw))

    def forward(self, raw: Tensor) -> Tensor:
        """[..., reward] columns, normalised and weighted but not yet summed."""
        return self._weighted(self._normalized(self.multiplied(raw)))

    def pay(self, raw: Tensor, fatal: Tensor, discount_left: Tensor | float) -> Tensor:
        """[..., reward] columns, as `forward` gives them, with what a death costs added to its step.

        `fatal` marks the steps on which an episode terminated with no success. Some rewards go on being paid after
        those, for `discount_left` discounted steps. That pay is never better than a deviation below the mean, for in
        some envs life is as surprising as noise.
        """
        paid: Tensor = self(raw)
        if not (self.pays_after_death or self.balance):
            return paid
        each_later_step = torch.zeros_like(self.weights)
        if self.pays_after_death:
            worst = torch.minimum(self.multiplied(raw), self.moments.mean - self.moments.std)
            each_later_step = self._normalized(worst) * self.paid_after_death
        if self.balance:
            each_later_step = self.balance.low.where(self.balanced & ~self.balance.is_task, each_later_step)
        return paid + self._weighted(each_later_step) * fatal[..., None] * discount_left

    def _normalized(self, raw: Tensor) -> Tensor:
        if self.needs_moments:
            raw = torch.where(self.standardized, (raw - self.moments.mean) / self.moments.std, raw)
        if self.needs_sums:
            raw = torch.where(self.scaled, raw / self.sum_moments.std, raw)
        return torch.where(self.balanced, self.balance(raw), raw) if self.balance else raw

    def _weighted(self, normalized: Tensor) -> Tensor:
        return normalized.clamp(-self.limits, self.limits) * self.weights
