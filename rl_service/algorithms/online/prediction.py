"""Linear prediction with importance sampling: TD(0), and one-step, n-step and lambda fixed-horizon TD."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rl_service.algorithms.fixed_horizon import fixed_horizon_targets, reward_weights
from rl_service.algorithms.online.method import Method, Steps
from rl_service.algorithms.online.true_values import true_values

_MOST_TRACED_WEIGHTS = 16


class TD(Method):
    """V(s) = w . x(s), with the env's `features` or else one-hot ones. The weights are [run, head, feature]."""

    def __init__(self, settings: Any, env: gym.Env[Any, Any], random: np.random.Generator) -> None:
        super().__init__(settings, env, random)
        self.features = getattr(env.unwrapped, "features", np.eye(self.num_states))
        self.weights = np.zeros((settings.num_runs, settings.num_heads, self.features.shape[1]))
        self.weights += settings.initial_weights
        behaviour = self._probabilities(settings.behaviour_policy)
        target = self._probabilities(settings.target_policy or settings.behaviour_policy)
        self.thresholds = behaviour.cumsum()[:-1]
        self.ratios = np.divide(target, behaviour, out=np.zeros_like(target), where=behaviour > 0)
        self.truth = true_values(env, target, settings.gamma, getattr(settings, "horizon", None))

    def act(self, states: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        return self.thresholds.searchsorted(self.random.random(len(states)), "right")

    def learn(self, steps: Steps, step_sizes: np.ndarray) -> None:
        discount = self.settings.gamma * ~steps.terminated
        self.update(
            steps.state, steps.reward[:, None], discount, steps.next_state, step_sizes * self.ratios[steps.action]
        )

    def update(
        self, states: np.ndarray, rewards: np.ndarray, discount: np.ndarray, last_states: np.ndarray, rates: np.ndarray
    ) -> None:
        """w += rate x (target - V(s)) x x(s). Every target is computed before any weight moves."""
        runs = np.flatnonzero(rates)
        weights, x = self.weights[runs], self.features[states[runs]]
        errors = self.errors(weights, x, rewards[runs], discount[runs], self.features[last_states[runs]])
        weights += (rates[runs, None] * errors)[..., None] * x[:, None]
        self.weights[runs] = weights

    def errors(
        self, weights: np.ndarray, x: np.ndarray, rewards: np.ndarray, discount: np.ndarray, last_x: np.ndarray
    ) -> np.ndarray:
        values, last_values = np.moveaxis(weights @ np.stack([x, last_x], 2), 2, 0)
        return self.targets(rewards, discount, last_values) - values

    def targets(self, rewards: np.ndarray, discount: np.ndarray, last_values: np.ndarray) -> np.ndarray:
        return rewards + discount[:, None] * last_values

    def figures(self) -> dict[str, np.ndarray]:
        longest = self.weights[:, -1]
        figures = {"largest_weight": np.abs(longest).max(1)}
        if self.truth is not None:
            errors = (longest @ self.features.T - self.truth.values)[:, self.truth.is_visited]
            figures["value_error"] = np.sqrt(np.square(errors).mean(1))
        return figures

    def traced_weights(self) -> np.ndarray | None:
        return self.weights[:, -1] if self.features.shape[1] <= _MOST_TRACED_WEIGHTS else None

    def _probabilities(self, proportions: list[float] | None) -> np.ndarray:
        shares = np.array(proportions or [1.0] * self.num_actions)
        return shares / shares.sum()


class FixedHorizonTD(TD):
    """A state is updated n steps after it was left, even if its episode has ended meanwhile."""

    def __init__(self, settings: Any, env: gym.Env[Any, Any], random: np.random.Generator) -> None:
        super().__init__(settings, env, random)
        self.reward_weights = reward_weights(settings.horizon, settings.n_step, settings.gamma)
        self.window: deque[Steps] = deque(maxlen=settings.n_step)

    def learn(self, steps: Steps, step_sizes: np.ndarray) -> None:
        self.window.append(steps)
        if len(self.window) < self.settings.n_step:
            return
        window = Steps(*map(np.array, zip(*self.window, strict=True)))
        taken = window.ended.cumsum(0) - window.ended == 0
        terminated = (window.terminated & taken).any(0)
        ratio = np.where(taken, self.ratios[window.action], 1).prod(0)
        # A window that a time limit cuts short would need a head that is not learned.
        rates = step_sizes * ratio * (taken[-1] | terminated)
        discount = self.settings.gamma**self.settings.n_step * ~terminated
        self.update(window.state[0], (window.reward * taken).T, discount, steps.next_state, rates)

    def targets(self, rewards: np.ndarray, discount: np.ndarray, last_values: np.ndarray) -> np.ndarray:
        return fixed_horizon_targets(rewards, self.reward_weights, discount, last_values)


class FixedHorizonTDLambda(FixedHorizonTD):
    """The one-step error of horizon h also moves horizon h + k of the state k steps back, by (gamma lambda)^k."""

    def __init__(self, settings: Any, env: gym.Env[Any, Any], random: np.random.Generator) -> None:
        super().__init__(settings, env, random)
        # [run, steps back, feature]: past features, decayed and weighted by the ratios since.
        self.traces = np.zeros_like(self.weights)

    def learn(self, steps: Steps, step_sizes: np.ndarray) -> None:
        settings, x = self.settings, self.features[steps.state]
        self.traces[:, 1:] = self.traces[:, :-1] * (settings.gamma * settings.lambda_)
        self.traces[:, 0] = x
        self.traces *= self.ratios[steps.action][:, None, None]
        discount = settings.gamma * ~steps.terminated
        errors = self.errors(self.weights, x, steps.reward[:, None], discount, self.features[steps.next_state])
        padded = np.pad(errors * step_sizes[:, None], ((0, 0), (settings.horizon - 1, 0)))
        # [run, horizon, steps back]: the error of the horizon that is so many steps shorter.
        shifted = sliding_window_view(padded, settings.horizon, axis=1)[..., ::-1]
        self.weights += np.ascontiguousarray(shifted) @ self.traces
        self.traces[steps.ended] = 0
