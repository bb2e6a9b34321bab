"""Keeps count of episodes, which outlast fragments."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rl_service.core.death import Goal, is_success, success_at
from rl_service.envs.step import Ending


class Episode(NamedTuple):
    env: int
    metrics: dict[str, float]


class Count(NamedTuple):
    """Each array is [time, env]."""

    episode_step: np.ndarray
    ended: np.ndarray
    terminated: np.ndarray
    failed: np.ndarray
    """Terminated with no success."""
    episodes: list[Episode]


class Tally:
    def __init__(self, num_envs: int, goal: Goal | None = None) -> None:
        self.goal = goal
        self.returns, self.best_rewards = np.zeros(num_envs), np.full(num_envs, -np.inf)
        self.lengths = np.zeros(num_envs, np.int32)

    def add(self, task_reward: np.ndarray, endings: list[Ending | None]) -> Count:
        times = np.arange(len(task_reward) + 1, dtype=np.int32)
        episode_step = self.lengths + times[:, None]
        count = Count(episode_step[:-1], *np.zeros((3, *task_reward.shape), bool), [])  # type: ignore[call-arg]
        starts = np.zeros(len(self.lengths), int)
        for t, ending in enumerate(endings):
            for i, env in enumerate(ending.envs.tolist()) if ending else ():
                assert ending
                *earlier, last = task_reward[starts[env] : t + 1, env].tolist()
                figures = {"task_return": float(self.returns[env]) + sum(earlier, last)}
                figures["length"] = float(episode_step[t, env] + 1)
                metrics = success_at(self.goal, ending.terminated[i], last) | ending.metrics[i] | figures
                count.episodes.append(Episode(env, metrics))
                count.ended[t, env] = True
                if ending.terminated[i]:
                    count.terminated[t, env] = True
                    count.failed[t, env] = not is_success(metrics, last, max([self.best_rewards[env], *earlier]))
                self.returns[env], self.best_rewards[env], starts[env] = 0, -np.inf, t + 1
                episode_step[t + 1 :, env] = times[: len(times) - t - 1]
        goes_on = times[:-1, None] >= starts
        self.returns += task_reward.sum(0, where=goes_on)
        np.maximum(self.best_rewards, task_reward.max(0, where=goes_on, initial=-np.inf), out=self.best_rewards)
        self.lengths = episode_step[-1]
        return count


def _by_name(rows: Iterable[dict[str, float]]) -> dict[str, list[float]]:
    values = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            values[name].append(value)
    return values


def mean_by_name(rows: Iterable[dict[str, float]]) -> dict[str, float]:
    return {name: math.fsum(column) / len(column) for name, column in _by_name(rows).items()}


def summarize_episodes(prefix: str, episodes: list[dict[str, float]]) -> dict[str, float]:
    """Means. A metric that only some of the episodes report also says how many did."""
    means = {f"{prefix}/{name}": mean for name, mean in mean_by_name(episodes).items()}
    counts = {name: len(column) for name, column in _by_name(episodes).items()}
    return means | {f"episodes_with/{prefix}/{name}": n for name, n in counts.items() if n < len(episodes)}
