"""Exact state values, for envs that publish their transitions as `P`, as Gymnasium's toy-text envs do."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np


class Truth(NamedTuple):
    values: np.ndarray
    is_visited: np.ndarray
    """False for terminal states and walls, whose values are never learned."""


def true_values(env: gym.Env[Any, Any], policy: np.ndarray, gamma: float, horizon: int | None) -> Truth | None:
    outcomes = getattr(env.unwrapped, "P", None)
    if outcomes is None:
        return None
    count = len(outcomes)
    rewards, continues = np.zeros(count), np.zeros((count, count))
    leads_to, is_terminal = np.zeros((count, count), bool), np.zeros(count, bool)
    for state, actions in outcomes.items():
        for action, results in actions.items():
            for probability, next_state, reward, terminated in results:
                rewards[state] += policy[action] * probability * reward
                continues[state, next_state] += policy[action] * probability * (not terminated)
                leads_to[state, next_state] = True
                is_terminal[next_state] |= terminated
    if horizon is None:
        values = np.linalg.lstsq(np.eye(count) - gamma * continues, rewards)[0]
    else:
        values = np.zeros(count)
        for _ in range(horizon):
            values = rewards + gamma * continues @ values
    np.fill_diagonal(leads_to, False)
    return Truth(values, leads_to.any(0) & ~is_terminal)
