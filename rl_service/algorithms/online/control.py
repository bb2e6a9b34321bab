"""Tabular Q-learning, and its fixed-horizon form."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl_service.algorithms.fixed_horizon import fixed_horizon_targets, reward_weights
from rl_service.algorithms.online.method import Method, Steps


class QLearning(Method):
    """The weights are [run, state, action, head], with one head."""

    def __init__(self, settings: Any, env: gym.Env[Any, Any], random: np.random.Generator) -> None:
        super().__init__(settings, env, random)
        self.weights = np.zeros((settings.num_runs, self.num_states, self.num_actions, settings.num_heads))

    def act(self, states: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """Epsilon-greedy on the last head. Ties are broken at random."""
        values = self.weights[self.runs, states, :, -1].T
        values = values if mask is None else np.where(mask.T, values, -np.inf)
        draws = self.random.random((self.num_actions + 1, len(states)))
        candidates = (values == values.max(0)) | (draws[-1] < self.settings.epsilon)
        return (draws[:-1] + (candidates if mask is None else candidates & mask.T)).argmax(0)

    def learn(self, steps: Steps, step_sizes: np.ndarray) -> None:
        # Each head takes its own maximum.
        by_action = self.weights[self.runs, steps.next_state].transpose(1, 0, 2).copy()
        if steps.next_mask is not None:
            by_action = np.where(steps.next_mask.T[..., None], by_action, by_action.min(0))
        next_values = np.maximum.reduce(by_action)
        targets = self.targets(steps.reward[:, None], self.settings.gamma * ~steps.terminated, next_values)
        values = self.weights[self.runs, steps.state, steps.action]
        self.weights[self.runs, steps.state, steps.action] = values + step_sizes[:, None] * (targets - values)

    def targets(self, rewards: np.ndarray, discount: np.ndarray, next_values: np.ndarray) -> np.ndarray:
        return rewards + discount[:, None] * next_values


class FixedHorizonQLearning(QLearning):
    def __init__(self, settings: Any, env: gym.Env[Any, Any], random: np.random.Generator) -> None:
        super().__init__(settings, env, random)
        self.reward_weights = reward_weights(settings.horizon, 1, settings.gamma)

    def targets(self, rewards: np.ndarray, discount: np.ndarray, next_values: np.ndarray) -> np.ndarray:
        return fixed_horizon_targets(rewards, self.reward_weights, discount, next_values)
