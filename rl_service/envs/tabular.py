"""Envs that are given by a table of transitions."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl_service.envs.batched import BatchedEnv, BatchOfOne

type Outcomes = dict[int, dict[int, list[tuple[float, int, float, bool]]]]
"""Gymnasium's toy-text form: P[state][action] lists (probability, next state, reward, terminated)."""


class BatchedTable(BatchedEnv):
    """Every state and action has the same number of equally likely outcomes, of which some may be alike."""

    def __init__(
        self, next_states: np.ndarray, rewards: np.ndarray, terminal: np.ndarray, starts: np.ndarray, **kwargs: Any
    ) -> None:
        """`next_states` is [state, action, outcome]. `rewards` is paid for entering a state."""
        num_states, num_actions, _ = next_states.shape
        super().__init__(gym.spaces.Discrete(num_states), gym.spaces.Discrete(num_actions), **kwargs)
        self.next_states, self.rewards, self.terminal, self.starts = next_states, rewards, terminal, starts
        self.states = np.zeros(self.num_envs, np.int64)

    def restart(self, envs: np.ndarray) -> None:
        self.states[envs] = self.starts[self._draw(len(self.starts), len(envs))]

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        self.states = self.next_states[self.states, actions, self._draw(self.next_states.shape[2], self.num_envs)]
        return self.rewards[self.states], self.terminal[self.states], {}

    def observe(self) -> np.ndarray:
        return self.states.copy()

    def outcomes(self) -> Outcomes:
        share = 1 / self.next_states.shape[2]
        return {
            state: {
                action: [(share, s, float(self.rewards[s]), bool(self.terminal[s])) for s in outcomes]
                for action, outcomes in enumerate(actions)
            }
            for state, actions in enumerate(self.next_states.tolist())
        }

    def _draw(self, choices: int, count: int) -> np.ndarray:
        # Several times faster than Generator.integers on small batches.
        return (self.np_random.random(count) * choices).astype(np.int64)


class TableOfOne(BatchOfOne):
    rules: BatchedTable

    @property
    def P(self) -> Outcomes:
        return self.rules.outcomes()
