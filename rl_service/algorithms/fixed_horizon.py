"""The fixed-horizon target (De Asis et al., AAAI 2020), for NumPy arrays and torch tensors alike."""

from typing import Any

import numpy as np


def learned_horizons(horizon: int, n_step: int) -> np.ndarray:
    """H, H - n, H - 2n, ... above 0, shortest first. So the first is H mod n when n does not divide H."""
    return np.arange(horizon, 0, -n_step)[::-1].copy()


def reward_weights(horizon: int, n_step: int, gamma: float) -> np.ndarray:
    """[step, head]: gamma^k for each of a window's rewards that lies within the head's horizon."""
    steps = np.arange(n_step)[:, None]
    return gamma**steps * (steps < learned_horizons(horizon, n_step)).astype(float)


def fixed_horizon_targets(rewards: Any, weights: Any, discount: Any, next_values: Any) -> Any:
    """G^h = r_1 + ... + gamma^(n-1) r_n + gamma^n V^(h-n)(s_n), with V^0 = 0.

    `rewards` is [batch, step], zero after an episode's end. `weights` comes from `reward_weights`.
    `discount` is [batch]: gamma^n, or 0 if the episode terminated. `next_values` is [batch, head].
    """
    return bootstrapped(rewards @ weights, discount, next_values)


def bootstrapped(targets: Any, discount: Any, next_values: Any) -> Any:
    """Adds to each head's summed rewards, in place, the value of the head below."""
    assert targets.shape == next_values.shape and discount.shape == targets.shape[:1]
    targets[:, 1:] += discount[:, None] * next_values[:, :-1]
    return targets
