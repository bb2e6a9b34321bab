"""Per-episode densities with independent features, as pure functions of [batch, features] tensors."""

import math

import torch
from torch import Tensor, nn

from rl_service.envs.spaces import AS_GOOD_AS_UNBOUNDED

_SMALLEST_PROBABILITY = 1e-4
# An unbounded feature has no uniform noise. Its noise lies this many deviations from the density's mean.
_NOISE_DEVIATIONS = 3.0


class Density(nn.Module):
    """The statistics of a density are one tensor, whose first columns are the mean."""

    def fit(self, mean: Tensor, variance: Tensor, count: float) -> Tensor:
        """The statistics of `count` samples with this mean and variance."""
        raise NotImplementedError

    def log_density(self, statistics: Tensor, count: Tensor, x: Tensor, died: Tensor) -> Tensor:
        """log p(x), or where `died` its expectation over noise frames."""
        raise NotImplementedError

    def add(self, statistics: Tensor, count: Tensor, x: Tensor, died: Tensor) -> Tensor:
        """The statistics with one more sample: x, or where `died` a noise frame's expected effect."""
        raise NotImplementedError

    def parameters_of(self, statistics: Tensor, count: Tensor) -> Tensor:
        raise NotImplementedError


class Bernoulli(Density):
    """theta = sum(x) / (n + 1), as if an empty frame had been seen first. Noise is a fair coin per feature."""

    def fit(self, mean: Tensor, variance: Tensor, count: float) -> Tensor:
        return mean

    def log_density(self, statistics: Tensor, count: Tensor, x: Tensor, died: Tensor) -> Tensor:
        theta = self.parameters_of(statistics, count).clamp(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
        x = torch.where(died, 0.5, x)
        return (x * theta.log() + (1 - x) * (1 - theta).log()).sum(1)

    def add(self, statistics: Tensor, count: Tensor, x: Tensor, died: Tensor) -> Tensor:
        return statistics + (torch.where(died, 0.5, x) - statistics) / (count + 1)

    def parameters_of(self, statistics: Tensor, count: Tensor) -> Tensor:
        return statistics * (count / (count + 1))


class Gaussian(Density):
    """Welford's mean and summed squared deviations. Noise is uniform between a feature's bounds."""

    bounded: Tensor
    noise_mean: Tensor
    noise_variance: Tensor

    def __init__(self, low: Tensor, high: Tensor, prior_variance: float, min_variance: float) -> None:
        super().__init__()
        self.prior_variance, self.min_variance = prior_variance, min_variance
        # Some envs write the largest float where they mean no bound.
        bounded = (high - low) < AS_GOOD_AS_UNBOUNDED
        noise = {"noise_mean": (low + high) / 2, "noise_variance": (high - low) ** 2 / 12}
        self.register_buffer("bounded", bounded, persistent=False)
        for name, value in noise.items():
            self.register_buffer(name, torch.where(bounded, value, 0).float(), persistent=False)

    def fit(self, mean: Tensor, variance: Tensor, count: float) -> Tensor:
        return torch.cat([mean, variance * count], 1)

    def log_density(self, statistics: Tensor, count: Tensor, x: Tensor, died: Tensor) -> Tensor:
        mean, squares = statistics.chunk(2, 1)
        variance = self._variance(squares, count)
        _, squared_error = self._errors(mean, squares, count, x, died)
        return -0.5 * (torch.log(2 * math.pi * variance) + squared_error / variance).sum(1)

    def add(self, statistics: Tensor, count: Tensor, x: Tensor, died: Tensor) -> Tensor:
        mean, squares = statistics.chunk(2, 1)
        error, squared_error = self._errors(mean, squares, count, x, died)
        share = 1 / (count + 1)
        return torch.cat([mean + error * share, squares + squared_error * (count * share)], 1)

    def parameters_of(self, statistics: Tensor, count: Tensor) -> Tensor:
        mean, squares = statistics.chunk(2, 1)
        return torch.cat([mean, self._variance(squares, count).sqrt()], 1)

    def _variance(self, squares: Tensor, count: Tensor) -> Tensor:
        return ((squares + self.prior_variance) / count).clamp(min=self.min_variance)

    def _errors(self, mean: Tensor, squares: Tensor, count: Tensor, x: Tensor, died: Tensor) -> tuple[Tensor, Tensor]:
        """The expectations of x - mean and of its square."""
        error = x - mean
        if not torch.compiler.is_compiling() and not died.any():
            return error, error * error
        noise_error = torch.where(self.bounded, self.noise_mean - mean, 0)
        spread = _NOISE_DEVIATIONS**2 * self._variance(squares, count)
        noise_square = torch.where(self.bounded, noise_error**2 + self.noise_variance, spread)
        return torch.where(died, noise_error, error), torch.where(died, noise_square, error * error)
