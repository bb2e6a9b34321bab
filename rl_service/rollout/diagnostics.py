"""Plays the episodes that rewards ask for, such as one with each skill, and gathers what they make of them."""

import math
from typing import Any

import torch

from rl_service.envs.step import EnvBatch
from rl_service.rewards.base import Diagnosis, Transitions
from rl_service.rollout.agent import Agent
from rl_service.rollout.evaluation import evaluate
from rl_service.seeding import derive_seed

_EPISODES_TO_CHOOSE_BY = 2


def play_states(
    agent: Agent[Any], envs: EnvBatch, name: str, states: torch.Tensor, seed: int, explore: bool, env_steps: int = 0
) -> list[Transitions]:
    """One episode from each of a reward's states, as that reward sees it."""
    episodes = []
    for index, some in enumerate(states.split(envs.num_envs)):
        played = evaluate(agent, envs, len(some), derive_seed(seed, index), explore, env_steps, True, {name: some})
        episodes += [agent.rewards.transitions(name, trajectory) for trajectory in played.trajectories]
    return episodes


@torch.no_grad()
def diagnose(
    agent: Agent[Any], envs: EnvBatch, min_episodes: int, seed: int, explore: bool, env_steps: int
) -> Diagnosis:
    """Over all rewards, with each metric under its reward's name."""
    total = Diagnosis({})
    for name, reward in agent.rewards.by_name.items():
        if (states := reward.states_to_try(at_start=False)) is not None:
            states = states.repeat(math.ceil(min_episodes / len(states)), 1)
            found = reward.diagnose(play_states(agent, envs, name, states, seed, explore, env_steps))
            total.metrics.update({f"{name}/{metric}": float(value) for metric, value in found.metrics.items()})
            total.series.update(found.series)
            total.arrays.update(found.arrays)
    return total


@torch.no_grad()
def choose_starts(agent: Agent[Any], envs: EnvBatch, seed: int) -> dict[str, float]:
    """Before training, lets rewards settle on a state, such as the best skill. Returns what they say of it."""
    metrics: dict[str, float] = {}
    for name, reward in agent.rewards.by_name.items():
        if (states := reward.states_to_try(at_start=True)) is not None:
            states = states.repeat(_EPISODES_TO_CHOOSE_BY, 1)
            found = reward.choose_start(play_states(agent, envs, name, states, seed, explore=False)) or {}
            metrics |= {f"{name}/{metric}": value for metric, value in found.items()}
    return metrics
