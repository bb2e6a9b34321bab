"""DIAYN (Eysenbach et al., ICLR 2019): each skill z is paid log q(z | s') - log p(z) for being easy to tell."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor
from torch.nn.functional import one_hot

from rl_service.errors import SettingError
from rl_service.networks.encoder import Encoder
from rl_service.networks.inputs import Inputs, Tensors
from rl_service.networks.moments import sum_across_learners
from rl_service.networks.perceptron import Perceptron
from rl_service.rewards.base import Diagnosis, Reward, RewardSettings, Transitions
from rl_service.settings import Count, Positive

# The learned prior follows about this many of each skill's latest steps.
_PRIOR_MEMORY_STEPS = 1000
_MOST_POINTS_IN_A_PATH = 200


def _skill_or_best(value: Any) -> Any:
    if str(value).lower() == "best":
        return "best"
    if value is not None and (type(value) is not int or value < 0):
        raise ValueError(f"should be a skill's number, from 0, or best, not {value!r}")
    return value


class DIAYNSettings(RewardSettings):
    lr: Positive = 3e-4
    num_skills: Annotated[Count, Field(ge=2, le=4096)] = 20
    """One is drawn for each episode, and shown to the policy one-hot."""
    hiddens: list[Count] = [128, 128]  # noqa: RUF012
    """The discriminator's hidden layers."""
    prior: Literal["fixed", "learned"] = "fixed"
    """`learned` draws skills that are easy to tell more often, as VIC does."""
    subtract_prior: bool = True
    """Without - log p(z) the reward is never positive, so an agent that can end the episode will."""
    skill: Annotated[int | Literal["best"] | None, BeforeValidator(_skill_or_best)] = None
    """Fixes the skill and freezes the discriminator. `best` has the highest task return at the start."""
    cell_size: Positive = 0.1
    """`diayn/coverage` counts visited cells of this size, in the first two features."""

    @model_validator(mode="after")
    def _check_skill(self) -> Self:
        if isinstance(self.skill, int) and self.skill >= self.num_skills:
            raise SettingError("skill", f"the skills are numbered from 0 to {self.num_skills - 1}")
        if not self.observe:
            raise SettingError("observe", "a policy that cannot see its skill cannot follow it")
        return self


class DIAYN(Reward):
    """The state is the skill, one-hot. The discriminator is given the env's observation alone."""

    Settings = DIAYNSettings
    settings: DIAYNSettings
    recordable = True
    observes_flags = True

    skill_scores: Tensor
    best_skill: Tensor

    def setup(self) -> None:
        count = self.settings.num_skills
        self.inputs = Inputs(self.spaces.parts, normalize=True)
        self.encoder = Encoder(self.inputs)
        self.discriminator = Perceptron([self.encoder.width, *self.settings.hiddens, count])
        # Each skill's mean log q(z | s). The prior is their softmax, and a fixed one never updates them.
        self.register_buffer("skill_scores", torch.full((count,), -math.log(count)))
        self.register_buffer("best_skill", torch.tensor(0))
        self.requires_grad_(self.settings.skill is None)

    def begin(self, obs: Tensors, generator: torch.Generator) -> Tensor:
        rows, skill = next(iter(obs.values())).shape[0], self.settings.skill
        if skill is None:
            skills = torch.multinomial(self.log_prior().exp(), rows, replacement=True, generator=generator)
        else:
            skills = (self.best_skill if skill == "best" else torch.tensor(skill)).expand(rows)
        return one_hot(skills, self.settings.num_skills).float()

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
        if self.settings.skill is not None:
            return
        self.inputs.update(batch.next_obs)
        if self.settings.prior == "learned":
            scores = self.log_posterior(batch.next_obs) * batch.state
            totals, counts = sum_across_learners(torch.stack([scores.sum(0), batch.state.sum(0)]))
            self.skill_scores.lerp_(totals / counts.clamp(min=1), 1 - (-counts / _PRIOR_MEMORY_STEPS).exp())

    def states_to_try(self, at_start: bool) -> Tensor | None:
        wanted = self.settings.skill == "best" if at_start else self.settings.skill is None
        return torch.eye(self.settings.num_skills) if wanted else None

    def choose_start(self, episodes: list[Transitions]) -> None:
        self.best_skill.fill_(int(self._returns_by_skill(episodes).argmax()))

    def diagnose(self, episodes: list[Transitions]) -> Diagnosis:
        right = [self.log_posterior(e.next_obs).argmax(1) == e.state.argmax(1) for e in episodes]
        returns, log_prior = self._returns_by_skill(episodes), self.log_prior().double()
        metrics = {
            "accuracy": torch.cat(right).double().mean().item(),
            "effective_skills": math.exp(-log_prior.exp().dot(log_prior)),
            "return_min": returns.min(),
            "return_max": returns.max(),
            "return_spread": returns.std(),
        }
        if self.inputs.amounts.width == 0:
            return Diagnosis(metrics, series={"skill_returns": returns})
        points = [self.inputs.amounts(episode.next_obs)[:, :2].numpy() for episode in episodes]
        metrics["coverage"] = len(np.unique(np.concatenate(points) // self.settings.cell_size, axis=0))
        return Diagnosis(metrics, {"skill_returns": returns}, {"skill_paths": _paths(points, episodes)})

    def _returns_by_skill(self, episodes: list[Transitions]) -> np.ndarray:
        skills = torch.stack([episode.state[0] for episode in episodes])
        returns = torch.stack([episode.task_reward.sum() for episode in episodes])
        return (returns @ skills / skills.sum(0)).numpy()


def _paths(points: list[np.ndarray], episodes: list[Transitions]) -> dict[str, Any]:
    """A single feature is drawn against time."""
    in_a_plane = points[0].shape[1] == 2
    paths = [p if in_a_plane else np.column_stack([np.arange(len(p)), p]) for p in points]
    paths = [path[:: math.ceil(len(path) / _MOST_POINTS_IN_A_PATH)] for path in paths]
    lengths = [len(path) for path in paths]
    return {
        "kind": "paths",
        "xy": np.concatenate(paths),
        "path": np.repeat(np.arange(len(paths)), lengths),
        "group": np.repeat([int(episode.state[0].argmax()) for episode in episodes], lengths),
        "x_label": "first feature" if in_a_plane else "step",
        "y_label": "second feature" if in_a_plane else "feature",
        "group_label": "skill",
    }
