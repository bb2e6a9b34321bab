"""`normalize: balance`, which puts the task and the bonuses on one scale, whatever their own units."""

import torch
from torch import Tensor, nn

from rl_service.networks.moments import gather_across_learners, sum_across_learners

BONUS_DEVIATION = 0.0075
"""Of a balanced bonus, on a scale where a sparse task's goal is worth 1."""
BONUS_RANGE = -1.0, 3.0
"""In deviations. A death is paid the lower end for the rest of the horizon, so it is never a way out of boredom."""
# Steady costs are made small, or they would keep the agent from looking. Steady gains stay large beside a bonus.
_COSTS_WORTH_A_GOAL = 33
_REMEMBERED_STEPS = 20_000
_SMALLEST_SHARE_OF_THE_MEAN = 0.01


class Balance(nn.Module):
    """The task is divided by its size. A bonus is standardised over recent steps, bounded, and made small."""

    is_task: Tensor
    totals: Tensor
    recent: Tensor
    offset: Tensor
    gain: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, is_task: Tensor) -> None:
        super().__init__()
        self.register_buffer("is_task", is_task, persistent=False)
        for name, bound in zip(("low", "high"), BONUS_RANGE, strict=True):
            self.register_buffer(name, torch.where(is_task, bound * torch.inf, bound * BONUS_DEVIATION), False)
        # The count, the sum of costs and the largest magnitude; then the fading count, sum and sum of squares.
        self.register_buffer("totals", torch.zeros(3, len(is_task), dtype=torch.float64))
        self.register_buffer("recent", torch.zeros(3, len(is_task), dtype=torch.float64))
        self.register_buffer("offset", torch.zeros(len(is_task)))
        self.register_buffer("gain", is_task.float())

    def update(self, rows: Tensor) -> None:
        rows = rows.double()
        sums = torch.stack([torch.ones_like(rows), rows, rows.square(), (-rows).relu()]).sum(1)
        count, total, squares, costs = sum_across_learners(sums)
        largest = gather_across_learners(rows.abs().amax(0, keepdim=True)).amax(0)
        self.totals[:2] += torch.stack([count, costs])
        self.totals[2] = self.totals[2].maximum(largest)
        self.recent.mul_((-count / _REMEMBERED_STEPS).exp()).add_(torch.stack([count, total, squares]))

        size = self.totals[2].maximum(_COSTS_WORTH_A_GOAL * self.totals[1] / self.totals[0])
        mean, mean_square = self.recent[1:] / self.recent[0]
        deviation = (mean_square - mean.square()).clamp(min=0).sqrt().maximum(_SMALLEST_SHARE_OF_THE_MEAN * mean.abs())
        divisor = torch.where(self.is_task, size, deviation / BONUS_DEVIATION)
        self.gain.copy_(divisor.reciprocal().where(divisor > 1e-30, self.gain))
        self.offset.copy_(mean * ~self.is_task)

    def forward(self, raw: Tensor) -> Tensor:
        return ((raw - self.offset) * self.gain).clamp(self.low, self.high)
