"""Actions as networks see them: indices from 0, or floats where -1 and 1 are the env's bounds."""

import math
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn

from rl_service.envs.actions import ActionLayout

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_LOWEST_SCORE = -1e37


class Actions(nn.Module):
    width: int
    """How many scores or means a network needs in order to choose one."""

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__()
        self.layout = layout

    def to_env(self, actions: Tensor) -> Tensor:
        """In the env's own units: in the shape of its space, or else as rows for `layout.unpack`."""
        raise NotImplementedError

    def encode(self, actions: Tensor) -> Tensor:
        """[batch, width] floats, for a network that takes the action as input."""
        raise NotImplementedError

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """What turns `choose` from greedy into sampling from the policy."""
        raise NotImplementedError

    def choose(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def idle(self) -> Tensor:
        """The [1, width] outputs from which `choose` picks the first option, and amounts of 0 in the env's units."""
        return torch.zeros(1, self.width)

    def _shaped(self, rows: Tensor) -> Tensor:
        shape = self.layout.space.shape
        return rows.reshape(rows.shape[0], *shape) if self.layout.is_row_shaped and shape is not None else rows


def without_masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Scores whose maximum is at an allowed option, and finite even where none is allowed."""
    return scores if mask is None else torch.where(mask, scores.clamp(min=_LOWEST_SCORE / 2), _LOWEST_SCORE)


class Choices(Actions):
    """One choice as [batch] indices, or several as [batch, choice], with their scores side by side."""

    starts: Tensor
    offsets: Tensor
    """Where each choice's scores begin."""

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__(layout)
        self.single = isinstance(layout.space, gym.spaces.Discrete)
        self.sizes = layout.sizes
        self.width = sum(self.sizes)
        self.plain = self.single and layout.starts == [0]
        self.register_buffer("starts", torch.tensor(layout.starts), persistent=False)
        self.register_buffer("offsets", torch.tensor([0, *self.sizes[:-1]]).cumsum(0), persistent=False)

    def to_env(self, actions: Tensor) -> Tensor:
        return actions if self.plain else self._shaped(actions + self.starts)

    def encode(self, actions: Tensor) -> Tensor:
        chosen = actions.reshape(actions.shape[0], -1) + self.offsets
        return torch.zeros(actions.shape[0], self.width, device=actions.device).scatter_(1, chosen, 1.0)

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """Gumbel noise: the argmax of logits plus this is a draw from their softmax."""
        return torch.rand(*shape, self.width, generator=generator).log_().neg_().log_().neg_()

    def choose(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        outputs = without_masked(outputs, mask)
        if self.single:
            return outputs.argmax(1)
        return torch.stack([scores.argmax(1) for scores in torch.split(outputs, self.sizes, 1)], 1)


class Amounts(Actions):
    """Boxes. Entries without finite bounds are passed on unscaled."""

    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor
    limit: Tensor

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__(layout)
        self.width = layout.num_amounts
        low, high = (torch.tensor(bound, dtype=torch.float32) for bound in (layout.low, layout.high))
        bounded = low.isfinite() & high.isfinite()
        centre, radius = torch.where(bounded, (high + low) / 2, 0), torch.where(bounded, (high - low) / 2, 1)
        limit = torch.where(bounded, 1.0, torch.inf)
        for name, value in {"low": low, "high": high, "centre": centre, "radius": radius, "limit": limit}.items():
            self.register_buffer(name, value, persistent=False)

    def to_env(self, actions: Tensor) -> Tensor:
        return self._shaped(torch.addcmul(self.centre, actions, self.radius).clamp(self.low, self.high))

    def encode(self, actions: Tensor) -> Tensor:
        return actions.clamp(-self.limit, self.limit)

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return torch.randn(*shape, self.width, generator=generator)

    def choose(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return outputs

    def idle(self) -> Tensor:
        return -(self.centre / self.radius.clamp(min=1e-30))[None]


class Hybrid(Actions):
    """Choices and amounts together, as [batch, choices + amounts] floats."""

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__(layout)
        self.choices, self.amounts = Choices(layout), Amounts(layout)
        self.width = self.choices.width + self.amounts.width

    def split_outputs(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs[:, : self.choices.width], outputs[:, self.choices.width :]

    def split_actions(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        return actions[:, : len(self.layout.sizes)].long(), actions[:, len(self.layout.sizes) :]

    def to_env(self, actions: Tensor) -> Tensor:
        chosen, amounts = self.split_actions(actions)
        return torch.cat([self.choices.to_env(chosen).float(), self.amounts.to_env(amounts)], 1)

    def encode(self, actions: Tensor) -> Tensor:
        chosen, amounts = self.split_actions(actions)
        return torch.cat([self.choices.encode(chosen), self.amounts.encode(amounts)], 1)

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return torch.cat([self.choices.noise(shape, generator), self.amounts.noise(shape, generator)], -1)

    def choose(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        scores, amounts = self.split_outputs(outputs)
        return torch.cat([self.choices.choose(scores, mask).float(), amounts], 1)

    def idle(self) -> Tensor:
        return torch.cat([self.choices.idle(), self.amounts.idle()], 1)


class Combinations(nn.Module):
    """Numbers every combination of the choices, so that a Q-network can have one output for each."""

    options: Tensor
    """[combination, choice]."""
    strides: Tensor

    def __init__(self, choices: Choices) -> None:
        super().__init__()
        self.choices, self.count = choices, math.prod(choices.sizes)
        strides = torch.tensor([math.prod(choices.sizes[i + 1 :]) for i in range(len(choices.sizes))])
        options = torch.arange(self.count)[:, None] // strides % torch.tensor(choices.sizes)
        self.register_buffer("strides", strides, persistent=False)
        self.register_buffer("options", options, persistent=False)

    def number_of(self, actions: Tensor) -> Tensor:
        return actions if self.choices.single else (actions * self.strides).sum(1)

    def actions_of(self, numbers: Tensor) -> Tensor:
        return numbers if self.choices.single else self.options.index_select(0, numbers)

    def allowed(self, mask: Tensor | None) -> Tensor | None:
        return mask if mask is None or self.choices.single else mask[:, self.options + self.choices.offsets].all(2)


def actions_for(space: gym.Space[Any]) -> Actions:
    layout = ActionLayout(space)
    if layout.sizes and layout.num_amounts:
        return Hybrid(layout)
    return Choices(layout) if layout.sizes else Amounts(layout)
