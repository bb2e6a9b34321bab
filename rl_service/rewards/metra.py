"""METRA (Park, Rybkin and Levine, ICLR 2024): each skill z is paid (phi(s') - phi(s)) . z for moving along it.

One step may move phi only so far. Distance in phi therefore counts steps, and a skill earns only by travelling.
"""

import math
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.functional import normalize

from rl_service.errors import SettingError
from rl_service.networks.dynamics import both_ends
from rl_service.networks.encoder import Encoder
from rl_service.networks.inputs import Inputs, Tensors
from rl_service.networks.moments import sum_across_learners
from rl_service.networks.perceptron import Perceptron
from rl_service.rewards.base import Diagnosis, Transitions
from rl_service.rewards.skills import Skills, SkillSettings
from rl_service.settings import Count, Number, Positive

# Statistics that went on changing would shrink a position as the skills spread, and so move phi's input.
_STEPS_TO_SETTLE = 10_000
_INPUT_LIMIT = 1e4


class METRASettings(SkillSettings):
    num_skills: Annotated[Count, Field(ge=2, le=4096)] = 16
    """With `discrete`, one is drawn for each episode. Otherwise these are the directions that evaluation shows."""
    discrete: bool = False
    """Whether a skill is one of `num_skills`, or any direction."""
    dimensions: Annotated[Count, Field(ge=2, le=256)] = 2
    """Of a continuous skill, and of phi."""
    hiddens: list[Count] = [256, 256]  # noqa: RUF012
    """The hidden layers of phi."""
    initial_lambda: Positive = 30.0
    """The multiplier that keeps the mean of a step's squared changes in phi below 1. It is learned."""
    slack: Positive = 1e-3
    """Keeping further within that bound than this earns phi nothing."""
    goal: list[Number] | None = None
    """Values for the features in `position`. The skill then points there at every step, and phi is frozen."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.discrete:
            self.refuse_unused(["dimensions"], "on discrete skills, which have one each")
        if self.goal is not None:
            self.refuse_unused(["skill"], "together with a goal")
        return self


class METRA(Skills):
    Settings = METRASettings
    settings: METRASettings
    recordable = single_frame = True

    steps_seen: Tensor

    def setup(self) -> None:
        super().setup()
        settings = self.settings
        if not settings.discrete:
            self.skills = _spread_directions(settings.num_skills, settings.dimensions)
            self.fixed_deviation = settings.dimensions**-0.5
        self.inputs = Inputs(self.spaces.parts, normalize=True, limit=_INPUT_LIMIT)
        self.encoder = Encoder(self.inputs)
        self.projection = Perceptron([self.encoder.width, *settings.hiddens, self.skills.shape[1]])
        self.log_lambda = nn.Parameter(torch.tensor(math.log(settings.initial_lambda)))
        self.register_buffer("steps_seen", torch.tensor(0))
        self.requires_grad_(self.is_learning)
        if settings.goal is not None and not 0 < len(settings.goal) == len(self.position):
            raise SettingError("goal", f"needs a number for each of the features {self.position}")

    @property
    def is_learning(self) -> bool:
        return super().is_learning and self.settings.goal is None

    def draw_skills(self, count: int, generator: torch.Generator) -> Tensor:
        draws = torch.randn(count, self.skills.shape[1], generator=generator)
        return self._skills_along(draws)

    def begin(self, obs: Tensors, generator: torch.Generator) -> Tensor:
        return self._towards_goal(obs) if self.settings.goal else super().begin(obs, generator)

    def advance(self, state: Tensor, next_obs: Tensors, died: Tensor) -> Tensor:
        return self._towards_goal(next_obs) if self.settings.goal else state

    def forward(self, batch: Transitions) -> Tensor:
        return self._progress(self.change(batch.obs, batch.next_obs), batch.state)

    def loss(self, batch: Transitions) -> Tensor:
        """phi climbs the reward within the bound, and lambda rises for as long as the bound is broken."""
        change = self.change(batch.obs, batch.next_obs)
        margin = (1 - change.square().mean(1)).clamp(max=self.settings.slack).mean()
        gain = self._progress(change, batch.state).mean() + self.log_lambda.detach().exp() * margin
        return self.log_lambda * margin.detach() - gain

    def change(self, obs: Tensors, next_obs: Tensors) -> Tensor:
        """phi(s') - phi(s)."""
        phi: Tensor = self.projection(self.encoder(self.inputs(both_ends(obs, next_obs))))
        before, after = phi.reshape(2, -1, phi.shape[1]).unbind()
        return after - before

    def update_statistics(self, batch: Transitions) -> None:
        if self.is_learning and self.steps_seen < _STEPS_TO_SETTLE:
            self.inputs.update(batch.next_obs)
            self.steps_seen += sum_across_learners(self.steps_seen.new_tensor(len(batch.died)))

    def diagnose(self, episodes: list[Transitions]) -> Diagnosis:
        found = super().diagnose(episodes)
        squares = torch.cat([self.change(episode.obs, episode.next_obs) for episode in episodes]).square()
        found.metrics |= {"lambda": self.log_lambda.exp().item(), "squared_step": squares.mean().item()}
        return found

    def _progress(self, change: Tensor, skills: Tensor) -> Tensor:
        """One-hots are centred, or every skill could earn from the same motion."""
        count = skills.shape[1]
        return (change * ((count * skills - 1) / (count - 1) if self.settings.discrete else skills)).sum(1)

    def _skills_along(self, directions: Tensor) -> Tensor:
        return self.skills[directions.argmax(1)] if self.settings.discrete else normalize(directions)

    def _towards_goal(self, obs: Tensors) -> Tensor:
        """The goal is the present state, at another position."""
        goal, start = dict(obs), 0
        wanted = dict(zip(self.position, self.settings.goal or (), strict=True))
        for name, part in self.spaces.parts.items():
            if part.kind == "vector":
                values = torch.tensor([wanted.get(start + i, math.nan) / part.scale for i in range(part.width)])
                values = values.view(part.shape)
                goal[name], start = torch.where(values.isnan(), obs[name], values), start + part.width
        return self._skills_along(self.change({name: x.to(goal[name].dtype) for name, x in obs.items()}, goal))


def _spread_directions(count: int, dimensions: int) -> Tensor:
    if dimensions > 2:
        return normalize(torch.randn(count, dimensions, generator=torch.Generator().manual_seed(0)))
    angles = torch.arange(count) * (2 * math.pi / count)
    return torch.stack([angles.cos(), angles.sin()], 1)
