"""What the online training step needs from a method. Every array starts with the run axis."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np


class Steps(NamedTuple):
    """One step of every run."""

    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    """By termination or by a time limit."""
    next_mask: np.ndarray | None = None
    """[run, action]: which actions the next state allows."""


class Method:
    weights: np.ndarray
    """All that is learned, in float64: on Baird's counterexample, float32 loses the answer in the early growth."""

    def __init__(self, settings: Any, env: gym.Env[Any, Any], random: np.random.Generator) -> None:
        self.settings, self.random = settings, random
        self.runs = np.arange(settings.num_runs)
        self.num_states, self.num_actions = int(env.observation_space.n), int(env.action_space.n)  # type: ignore[attr-defined]

    def act(self, states: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        raise NotImplementedError

    def learn(self, steps: Steps, step_sizes: np.ndarray) -> None:
        """A run that has used up its episodes has a step size of 0."""
        raise NotImplementedError

    def figures(self) -> dict[str, np.ndarray]:
        """One value for each run, by metric."""
        return {}

    def traced_weights(self) -> np.ndarray | None:
        """[run, weight], if there are few enough to draw."""
        return None
