"""DIAYN (Eysenbach et al., ICLR 2019): each skill z is paid log q(z | s') - log p(z) for being easy to tell."""

import math
from typing import Literal

import torch
from torch import Tensor

from rl_service.networks.encoder import Encoder
from rl_service.networks.inputs import Inputs, Tensors
from rl_service.networks.moments import sum_across_learners
from rl_service.networks.perceptron import Perceptron
from rl_service.rewards.base import Diagnosis, Transitions
from rl_service.rewards.skills import Skills, SkillSettings
from rl_service.settings import Count

# The learned prior follows about this many of each skill's latest steps.
_PRIOR_MEMORY_STEPS = 1000


class DIAYNSettings(SkillSettings):
    hiddens: list[Count] = [128, 128]  # noqa: RUF012
    """The discriminator's hidden layers."""
    prior: Literal["fixed", "learned"] = "fixed"
    """`learned` draws skills that are easy to tell more often, as VIC does."""
    subtract_prior: bool = True
    """Without - log p(z) the reward is never positive, so an agent that can end the episode will."""


class DIAYN(Skills):
    """The discriminator is given the env's observation alone."""

    Settings = DIAYNSettings
    settings: DIAYNSettings
    recordable = True

    skill_scores: Tensor

    def setup(self) -> None:
        super().setup()
        count = self.settings.num_skills
        self.inputs = Inputs(self.spaces.parts, normalize=True)
        self.encoder = Encoder(self.inputs)
        self.discriminator = Perceptron([self.encoder.width, *self.settings.hiddens, count])
        # Each skill's mean log q(z | s). The prior is their softmax, and a fixed one never updates them.
        self.register_buffer("skill_scores", torch.full((count,), -math.log(count)))
        self.requires_grad_(self.is_learning)

    def draw_skills(self, count: int, generator: torch.Generator) -> Tensor:
        return self.skills[torch.multinomial(self.log_prior().exp(), count, replacement=True, generator=generator)]

    def forward(self, batch: Transitions) -> Tensor:
        log_q = self.log_posterior(batch.next_obs)
        return ((log_q - self.log_prior() if self.settings.subtract_prior else log_q) * batch.state).sum(1)

    def loss(self, batch: Transitions) -> Tensor:
        return (self.log_posterior(batch.next_obs) * batch.state).sum() / -len(batch.state)

    def log_posterior(self, obs: Tensors) -> Tensor:
        """log q(z | s), as [batch, skill]."""
        return self.discriminator(self.encoder(self.inputs(obs))).log_softmax(1)

    def log_prior(self) -> Tensor:
        return (self.skill_scores * (self.settings.prior == "learned")).log_softmax(0)

    def update_statistics(self, batch: Transitions) -> None:
        if not self.is_learning:
            return
        self.inputs.update(batch.next_obs)
        if self.settings.prior == "learned":
            scores = self.log_posterior(batch.next_obs) * batch.state
            totals, counts = sum_across_learners(torch.stack([scores.sum(0), batch.state.sum(0)]))
            self.skill_scores.lerp_(totals / counts.clamp(min=1), 1 - (-counts / _PRIOR_MEMORY_STEPS).exp())

    def diagnose(self, episodes: list[Transitions]) -> Diagnosis:
        right = [self.log_posterior(e.next_obs).argmax(1) == e.state.argmax(1) for e in episodes]
        found, log_prior = super().diagnose(episodes), self.log_prior().double()
        found.metrics["accuracy"] = torch.cat(right).double().mean().item()
        found.metrics["effective_skills"] = math.exp(-log_prior.exp().dot(log_prior))
        return found
