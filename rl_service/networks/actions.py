"""Actions as networks see them: indices from 0, or floats where -1 and 1 are the env's bounds."""

import math

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Actions(nn.Module):
    width: int
    """How many scores or means a network needs in order to choose one."""
    continuous = False

    def to_env(self, actions: Tensor) -> Tensor:
        raise NotImplementedError

    def encode(self, actions: Tensor) -> Tensor:
        """[batch, width] floats, for a network that takes the action as input."""
        raise NotImplementedError

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """What turns `choose` from greedy into sampling from the policy."""
        raise NotImplementedError

    def choose(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError


class Choices(Actions):
    """Discrete, or MultiDiscrete with the scores of its entries side by side."""

    start: Tensor
    offsets: Tensor
    """Where each entry's scores begin."""

    def __init__(self, space: gym.spaces.Discrete | gym.spaces.MultiDiscrete) -> None:
        super().__init__()
        self.single = isinstance(space, gym.spaces.Discrete)
        self.sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec).tolist()
        self.shape = space.shape
        self.width = sum(self.sizes)
        self.plain = self.single and space.start == 0
        self.register_buffer("start", torch.tensor(space.start, dtype=torch.int64), persistent=False)
        self.register_buffer("offsets", torch.tensor([0, *self.sizes[:-1]]).cumsum(0), persistent=False)

    def to_env(self, actions: Tensor) -> Tensor:
        return actions if self.plain else actions.reshape(actions.shape[0], *self.start.shape) + self.start

    def encode(self, actions: Tensor) -> Tensor:
        chosen = actions.reshape(len(actions), -1) + self.offsets
        return torch.zeros(len(actions), self.width, device=actions.device).scatter_(1, chosen, 1.0)

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """Gumbel noise: the argmax of logits plus this is a draw from their softmax."""
        return torch.rand(*shape, self.width, generator=generator).log_().neg_().log_().neg_()

    def choose(self, outputs: Tensor) -> Tensor:
        if self.single:
            return outputs.argmax(1)
        return torch.stack([scores.argmax(1) for scores in outputs.split(self.sizes, 1)], 1)


class Amounts(Actions):
    """A Box. Entries without finite bounds are passed on unscaled."""

    continuous = True
    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__()
        self.shape = space.shape
        self.width = math.prod(space.shape)
        low, high = (torch.tensor(bound, dtype=torch.float32).flatten() for bound in (space.low, space.high))
        bounded = low.isfinite() & high.isfinite()
        centre, radius = torch.where(bounded, (high + low) / 2, 0), torch.where(bounded, (high - low) / 2, 1)
        for name, value in {"low": low, "high": high, "centre": centre, "radius": radius}.items():
            self.register_buffer(name, value, persistent=False)

    def to_env(self, actions: Tensor) -> Tensor:
        scaled = torch.addcmul(self.centre, actions, self.radius).clamp(self.low, self.high)
        return scaled if len(self.shape) == 1 else scaled.reshape(scaled.shape[0], *self.shape)

    def encode(self, actions: Tensor) -> Tensor:
        return actions.clamp(-1, 1)

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return torch.randn(*shape, self.width, generator=generator)

    def choose(self, outputs: Tensor) -> Tensor:
        return outputs


def actions_for(space: gym.Space) -> Actions:
    if isinstance(space, gym.spaces.Box):
        return Amounts(space)
    assert isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete)
    return Choices(space)
