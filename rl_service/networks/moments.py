"""Running statistics that stay identical across Learners."""

import torch
import torch.distributed as dist
from torch import Tensor, nn

_SMALLEST_VARIANCE = 1e-8


def sum_across_learners(tensor: Tensor) -> Tensor:
    """In place. Every Learner must make the same calls in the same order."""
    if num_learners() > 1:
        dist.all_reduce(tensor)
    return tensor


def mean_across_learners(tensor: Tensor) -> Tensor:
    return sum_across_learners(tensor).div_(num_learners()) if num_learners() > 1 else tensor


def gather_across_learners(rows: Tensor) -> Tensor:
    """Every Learner's rows, of which each must have as many."""
    if num_learners() == 1:
        return rows
    pieces = [torch.empty_like(rows) for _ in range(num_learners())]
    dist.all_gather(pieces, rows.contiguous())
    return torch.cat(pieces)


def any_learner(flag: bool, device: torch.device) -> bool:
    return flag if num_learners() == 1 else bool(sum_across_learners(torch.tensor(float(flag), device=device)))


def num_learners() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


class RunningMoments(nn.Module):
    """The mean and standard deviation of all the rows seen so far. Before any, 0 and 1."""

    totals: Tensor
    mean: Tensor
    std: Tensor
    followed: Tensor

    def __init__(self, *shape: int, followed: Tensor | None = None) -> None:
        """Only the entries that `followed` marks are ever changed. By default, all."""
        super().__init__()
        self.register_buffer("followed", torch.tensor(True) if followed is None else followed, persistent=False)
        # Count, mean and summed squared deviations, in float64 so that long runs keep their digits.
        self.register_buffer("totals", torch.zeros(3, *shape, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))

    @property
    def count(self) -> Tensor:
        return self.totals[0]

    @torch.no_grad()
    def update(self, rows: Tensor) -> None:
        count, mean, squares = self.totals
        offsets = rows.double() - mean
        new = torch.stack([torch.full_like(mean, len(rows)), offsets.sum(0), offsets.square_().sum(0)])
        new_count, new_sum, new_squares = sum_across_learners(new)
        count += new_count
        shift = new_sum / count
        mean += shift
        squares += new_squares - shift * new_sum
        self.mean.copy_(mean.where(self.followed, self.mean))
        self.std.copy_((squares / count).clamp_(min=_SMALLEST_VARIANCE).sqrt_().where(self.followed, self.std))

    def forward(self, x: Tensor, limit: float) -> Tensor:
        return (x - self.mean).div_(self.std).clamp_(-limit, limit)
