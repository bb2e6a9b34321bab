"""Measures a policy on fresh episodes."""

import copy
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_service.core.columns import join_columns, select
from rl_service.core.fragment import Fragment
from rl_service.envs.batch import make_batch
from rl_service.envs.settings import MAX_EPISODE_STEPS, EnvSettings
from rl_service.envs.spaces import Spaces
from rl_service.envs.step import Ending, EnvBatch
from rl_service.errors import InputError
from rl_service.networks.inputs import Tensors
from rl_service.rollout.agent import Agent
from rl_service.rollout.collector import Collector
from rl_service.rollout.tally import summarize_episodes

_MAX_ENVS = 25
_FRAGMENT_LENGTH = 128


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    episodes: list[dict[str, float]]
    trajectories: list[Fragment[Tensor]]
    """Each episode's steps, if they were kept."""


def with_time_limit(env: EnvSettings, spaces: Spaces) -> EnvSettings:
    return env if spaces.max_episode_steps else env.model_copy(update={"max_episode_steps": MAX_EPISODE_STEPS})


def num_evaluation_envs(num_episodes: int, max_envs: int = _MAX_ENVS) -> int:
    return math.ceil(num_episodes / math.ceil(num_episodes / min(max_envs, _MAX_ENVS)))


def make_evaluation_envs(env: EnvSettings, agent: Agent[Any], num_episodes: int, max_envs: int = _MAX_ENVS) -> EnvBatch:
    return make_batch(with_time_limit(env, agent.spaces), num_evaluation_envs(num_episodes, max_envs), agent.spaces)


def evaluate(
    agent: Agent[Any],
    envs: EnvBatch,
    num_episodes: int,
    seed: int,
    explore: bool,
    env_steps: int = 0,
    keep_trajectories: bool = False,
    first_states: Tensors | None = None,
) -> Evaluation:
    """Each env plays a fixed quota, so that short episodes are not favoured. No statistic is updated."""
    quota = np.bincount(np.arange(num_episodes) % envs.num_envs, minlength=envs.num_envs)
    left = quota.copy()

    def after_step(ending: Ending | None) -> bool:
        if ending is not None:
            left[ending.envs] -= 1
        return ending is not None and bool(left.max() <= 0)

    fragments, finished = [], defaultdict(list)
    # A reward that draws from torch's global generator must not disturb training.
    with torch.random.fork_rng(devices=[]):
        collector = Collector(agent, envs, seed, first_states)
        while left.max() > 0:
            _refuse_endless(int(collector.tally.lengths.max()), agent.spaces)
            fragment, episodes = collector.collect(_FRAGMENT_LENGTH, explore, env_steps, after_step)
            fragments.append(fragment if keep_trajectories else copy.replace(fragment, obs={}, next_obs={}, states={}))
            for episode in episodes:
                finished[episode.env].append(episode.metrics)
    counted = [metrics for env, count in enumerate(quota) for metrics in finished[env][:count]]
    trajectories = _cut_into_episodes(join_columns(np.concatenate, fragments), quota)
    means = torch.cat([trajectory.rewards for trajectory in trajectories]).double().mean(0).tolist()
    metrics = summarize_episodes("eval", counted)
    metrics |= {f"eval/reward/{n}": mean for n, mean in zip(agent.rewards.by_name, means, strict=True) if n != "task"}
    if not agent.spaces.max_episode_steps and (cut := sum(m["length"] >= MAX_EPISODE_STEPS for m in counted)):
        metrics["eval/cut_short"] = cut / len(counted)
    return Evaluation(metrics, counted, trajectories if keep_trajectories else [])


def _refuse_endless(length: int, spaces: Spaces) -> None:
    limit = spaces.max_episode_steps or MAX_EPISODE_STEPS
    if length > max(2 * limit, MAX_EPISODE_STEPS):
        raise InputError(
            f"an evaluation episode has run for {length:,} steps, past its time limit of {limit:,}. "
            "Set env.max_episode_steps, and see that none of env.wrappers hides the end of an episode."
        )


def _cut_into_episodes(steps: Fragment[np.ndarray], quota: np.ndarray) -> list[Fragment[Tensor]]:
    episodes = []
    for env, count in enumerate(quota):
        ends = np.flatnonzero(steps.ended[:, env])[:count] + 1
        for start, end in zip([0, *ends], ends, strict=False):
            episodes.append(select(steps, np.s_[start:end, env : env + 1]).flat())
    return episodes
