"""Measures a policy on fresh episodes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from rl_service.envs.batch import Ending, EnvBatch, make_batch
from rl_service.envs.settings import EnvSettings
from rl_service.networks.inputs import Tensors
from rl_service.rewards.reward_set import Columns
from rl_service.rollout.collector import Collector
from rl_service.rollout.columns import join_columns, map_columns

MAX_EPISODE_STEPS = 27_000
"""The time limit that evaluation gives to an env without one."""
_MAX_ENVS = 25
_FRAGMENT_LENGTH = 128


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    episodes: list[dict[str, float]]
    trajectories: list[Columns]
    """Each episode's [time, ...] tensors, if they were kept."""


def mean_by_name(rows: Iterable[dict[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            values[name].append(value)
    return {name: math.fsum(column) / len(column) for name, column in values.items()}


def with_time_limit(env: EnvSettings, module: Any) -> EnvSettings:
    limited = module.rewards.spaces.max_episode_steps
    return env if limited else env.model_copy(update={"max_episode_steps": MAX_EPISODE_STEPS})


def make_evaluation_envs(env: EnvSettings, module: Any, num_episodes: int, max_envs: int = _MAX_ENVS) -> EnvBatch:
    episodes_each = math.ceil(num_episodes / min(max_envs, _MAX_ENVS))
    return make_batch(with_time_limit(env, module), math.ceil(num_episodes / episodes_each))


def evaluate(
    module: Any,
    envs: EnvBatch,
    num_episodes: int,
    seed: int,
    explore: bool,
    env_steps: int = 0,
    keep_trajectories: bool = False,
    watch: Callable[[Collector], None] | None = None,
    first_states: Tensors | None = None,
) -> Evaluation:
    """Each env plays a fixed quota, so that short episodes are not favoured. No statistic is updated."""
    quota = np.bincount(np.arange(num_episodes) % envs.num_envs, minlength=envs.num_envs)
    collector = Collector(envs)
    left = quota.copy()

    def after_step(ending: Ending | None) -> bool:
        if ending is not None:
            left[ending.envs] -= 1
        if watch and left.max() > 0:
            watch(collector)
        return ending is not None and left.max() <= 0

    fragments, finished = [], defaultdict(list)
    # A reward that draws from torch's global generator must not disturb training.
    with torch.random.fork_rng(devices=[]):
        collector.reset(module, seed, first_states)
        if watch:
            watch(collector)
        while left.max() > 0:
            fragment, episodes = collector.collect(module, _FRAGMENT_LENGTH, explore, env_steps, after_step)
            fragments.append(fragment if keep_trajectories else {k: fragment[k] for k in ("rewards", "ended")})
            for episode in episodes:
                finished[episode.env].append(episode.metrics)

    counted = [metrics for env, count in enumerate(quota) for metrics in finished[env][:count]]
    trajectories = _cut_into_episodes(join_columns(np.concatenate, fragments), quota)
    metrics = {f"eval/{name}": value for name, value in mean_by_name(counted).items()}
    metrics |= _reward_metrics(module.rewards, trajectories)
    return Evaluation(metrics, counted, trajectories if keep_trajectories else [])


def _cut_into_episodes(steps: Columns, quota: np.ndarray) -> list[Columns]:
    episodes = []
    for env, count in enumerate(quota):
        ends = np.flatnonzero(steps["ended"][:, env])[:count] + 1
        for start, end in zip([0, *ends], ends, strict=False):
            rows = (slice(start, end), env)
            episodes.append(map_columns(lambda x, rows=rows: torch.from_numpy(x[rows]), steps))  # type: ignore[misc]
    return episodes


def _reward_metrics(rewards: Any, trajectories: list[Columns]) -> dict[str, float]:
    means = torch.cat([trajectory["rewards"] for trajectory in trajectories]).double().mean(0).tolist()
    return {f"eval/reward/{n}": mean for n, mean in zip(rewards.by_name, means, strict=True) if n != "task"}
