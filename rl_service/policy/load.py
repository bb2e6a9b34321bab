"""Rebuilds a trial's policy from a snapshot in its folder. No Ray cluster is started."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
from pydantic import ValidationError

from rl_service import plugins
from rl_service.envs.make import make_env
from rl_service.errors import InputError
from rl_service.policy.actor import Actor
from rl_service.policy.config import config_of
from rl_service.rewards.base import TRAINING_SETTINGS
from rl_service.rollout.agent import Agent
from rl_service.settings import first_fault
from rl_service.spec.model import TrialSettings
from rl_service.spec.trial import Trial
from rl_service.store.best import choose_snapshot
from rl_service.store.checkpoints import Snapshots
from rl_service.store.folder import TrialFolder

type RewardOverrides = dict[str, dict[str, Any]]
"""Settings to merge into the trial's own, by the reward's name."""


@dataclass(frozen=True)
class TrainedRun:
    trial: Trial
    module: Agent[Any]
    env_steps: int
    notes: list[str]
    """What a reader of its scores should know."""

    def __str__(self) -> str:
        return f"{self.trial.spec}: {self.trial.name} at {self.env_steps:,} steps"


class Policy(Actor):
    def __init__(self, run: TrainedRun, explore: bool = False, seed: int = 0) -> None:
        super().__init__(run.module, explore, seed, run.env_steps)
        self.run = run

    def make_env(self, render: bool = False) -> gym.Env:
        """The env that it was trained in, with its wrappers."""
        plugins.activate(self.run.trial.files)
        return make_env(self.run.trial.settings.env, render)


def load_run(
    folder: TrialFolder, step: int | str | None = None, reward_overrides: RewardOverrides | None = None
) -> TrainedRun:
    trial = folder.trial()
    if not trial.settings.algorithm.has_policy:
        raise InputError(f"{trial.name} ran {trial.settings.algorithm.name}, which leaves no policy to replay")
    if reward_overrides:
        trial = replace(trial, settings=_override_rewards(trial, reward_overrides))
    choice = choose_snapshot(folder, step)
    env_steps, weights = Snapshots(folder).load(choice.step)
    module = config_of(trial).rl_module_spec.build()
    module.load_state_dict(weights)
    return TrainedRun(trial, module, env_steps, [choice.note] if choice.note else [])


def _override_rewards(trial: Trial, overrides: RewardOverrides) -> TrialSettings:
    rewards = dict(trial.settings.rewards)
    for name, changes in overrides.items():
        if name not in rewards:
            raise InputError(
                f"{trial.name} has no '{name}' reward, so it has no {' or '.join(changes)} to set. "
                f"Its rewards are: {', '.join(rewards)}."
            )
        # Nothing is trained here, and a reward that an override freezes would refuse its training settings.
        rewards[name] = {key: value for key, value in rewards[name].items() if key not in TRAINING_SETTINGS} | changes
    try:
        return TrialSettings.model_validate(dict(trial.settings) | {"rewards": rewards})
    except ValidationError as error:
        raise first_fault(error) from error
