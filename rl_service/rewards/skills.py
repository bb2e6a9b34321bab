"""What methods that learn skills share: fixing a skill, choosing the best, and showing them all."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor

from rl_service.errors import SettingError
from rl_service.networks.inputs import Flatten, Tensors
from rl_service.rewards.base import Diagnosis, Reward, RewardSettings, Transitions
from rl_service.settings import Count, Positive, Whole

_MOST_POINTS_IN_A_PATH = 200


def _skill_or_best(value: Any) -> Any:
    if str(value).lower() == "best":
        return "best"
    if value is not None and (type(value) is not int or value < 0):
        raise ValueError(f"should be a skill's number, from 0, or best, not {value!r}")
    return value


class SkillSettings(RewardSettings):
    lr: Positive = 3e-4
    num_skills: Annotated[Count, Field(ge=2, le=4096)] = 20
    """One is drawn for each episode, and shown to the policy one-hot."""
    skill: Annotated[int | Literal["best"] | None, BeforeValidator(_skill_or_best)] = None
    """Fixes the skill and freezes the reward's network. `best` has the highest task return at the start."""
    position: Annotated[list[Whole], Field(min_length=1, max_length=2)] | None = None
    """The one or two features in which paths are drawn and coverage is counted. By default, the first two."""
    cell_size: Positive = 0.1
    """Coverage is the number of cells of this size that the skills visit."""

    @model_validator(mode="after")
    def _check_skill(self) -> Self:
        if isinstance(self.skill, int) and self.skill >= self.num_skills:
            raise SettingError("skill", f"the skills are numbered from 0 to {self.num_skills - 1}")
        if not self.observe:
            raise SettingError("observe", "a policy that cannot see its skill cannot follow it")
        return self


class Skills(Reward):
    """The state is the skill. A subclass gives `draw_skills`, and may replace the numbered ones in `skills`."""

    settings: SkillSettings

    skills: Tensor
    best_skill: Tensor

    def setup(self) -> None:
        self.register_buffer("skills", torch.eye(self.settings.num_skills), persistent=False)
        # That of each entry of a vector of length 1. Unscaled, one of many skills is lost among the other inputs.
        self.fixed_deviation = self.settings.num_skills**-0.5
        self.register_buffer("best_skill", torch.tensor(0))
        self.numbers = Flatten({name: part for name, part in self.spaces.parts.items() if part.kind == "vector"})
        self.position = self.settings.position or list(range(min(2, self.numbers.width)))
        if max(self.position, default=-1) >= self.numbers.width:
            raise SettingError("position", f"index {max(self.position)} is past the {self.numbers.width} features")

    @property
    def is_learning(self) -> bool:
        return self.settings.skill is None

    def draw_skills(self, count: int, generator: torch.Generator) -> Tensor:
        raise NotImplementedError

    def begin(self, obs: Tensors, generator: torch.Generator) -> Tensor:
        rows, skill = next(iter(obs.values())).shape[0], self.settings.skill
        if skill is None:
            return self.draw_skills(rows, generator)
        return self.skills[(self.best_skill if skill == "best" else torch.tensor(skill)).expand(rows)]

    def states_to_try(self, at_start: bool) -> Tensor | None:
        wanted = self.settings.skill == "best" if at_start else self.is_learning
        return self.skills.cpu() if wanted else None

    def choose_start(self, episodes: list[Transitions]) -> dict[str, float]:
        returns = self._returns_by_skill(episodes)
        self.best_skill.fill_(int(returns.argmax()))
        return {"chosen_skill": int(returns.argmax()), "skills_tie": float(np.ptp(returns) == 0)}

    def diagnose(self, episodes: list[Transitions]) -> Diagnosis:
        returns = self._returns_by_skill(episodes)
        metrics = {"return_min": returns.min(), "return_max": returns.max(), "return_spread": returns.std()}
        if not self.position:
            return Diagnosis(metrics, series={"skill_returns": returns})
        points = [self.numbers(episode.next_obs)[:, self.position].numpy() for episode in episodes]
        metrics["coverage"] = len(np.unique(np.concatenate(points) // self.settings.cell_size, axis=0))
        paths = _paths(points, self._numbers_of(episodes), self.position)
        return Diagnosis(metrics, {"skill_returns": returns}, {"skill_paths": paths})

    def _numbers_of(self, episodes: list[Transitions]) -> np.ndarray:
        return (torch.stack([episode.state[0] for episode in episodes]) @ self.skills.T).argmax(1).numpy()

    def _returns_by_skill(self, episodes: list[Transitions]) -> np.ndarray:
        numbers, returns = self._numbers_of(episodes), [episode.task_reward.sum().item() for episode in episodes]
        return np.bincount(numbers, returns) / np.bincount(numbers)


def _paths(points: list[np.ndarray], skills: np.ndarray, position: list[int]) -> dict[str, Any]:
    """A single feature is drawn against time."""
    paths = [p if len(position) == 2 else np.column_stack([np.arange(len(p)), p]) for p in points]
    paths = [path[:: math.ceil(len(path) / _MOST_POINTS_IN_A_PATH)] for path in paths]
    lengths = [len(path) for path in paths]
    x_label, y_label = ["step", *(f"feature {index}" for index in position)][-2:]
    return {
        "kind": "paths",
        "xy": np.concatenate(paths),
        "path": np.repeat(np.arange(len(paths)), lengths),
        "group": np.repeat(skills, lengths),
        "x_label": x_label,
        "y_label": y_label,
        "group_label": "skill",
    }
