"""Scores over several envs, after Agarwal et al. (2021). Each bootstrap resamples the seeds within each env."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rl_service.report.statistics import CONFIDENCE

RESAMPLES = 2000

type Scores = Sequence[np.ndarray]
"""One method's normalised scores: for each env, one for each seed."""


class Bounded(NamedTuple):
    value: float
    low: float = np.nan
    high: float = np.nan


def pooled_interquartile_mean(scores: Scores) -> Bounded:
    """Each env counts the same, however many seeds it has. With equal numbers, it is the usual one over all runs."""
    weights = np.concatenate([np.full(len(seeds), 1 / (len(seeds) * len(scores))) for seeds in scores])
    cut = len(weights) // 4 / len(weights)
    values = np.concatenate(scores)
    order = np.argsort(values)
    counts = np.concatenate(_counts(scores, np.random.default_rng(0)), 1)
    # Where each run's share starts and ends among the sorted scores, with the outer quarters cut off.
    shares = (counts * weights)[:, order]
    ends = shares.cumsum(1)
    kept = ends.clip(cut, 1 - cut) - (ends - shares).clip(cut, 1 - cut)
    return _bounded(kept @ values[order] / (1 - 2 * cut), scores)


def probability_of_improvement(scores: Scores, others: Scores) -> Bounded:
    """That a seed of one method beats a seed of the other in an env drawn at random. A tie counts half."""
    random = np.random.default_rng(0)
    chances = []
    for x, y, x_counts, y_counts in zip(scores, others, _counts(scores, random), _counts(others, random), strict=True):
        wins = (np.sign(x[:, None] - y) + 1) / 2
        chances.append((x_counts @ wins * y_counts).sum(1) / wins.size)
    return _bounded(np.mean(chances, 0), [*scores, *others])


def _counts(scores: Scores, random: np.random.Generator) -> list[np.ndarray]:
    """For each env, how often each resample draws each seed. The first row is the sample itself."""
    sizes = map(len, scores)
    return [np.vstack([np.ones(n), random.multinomial(n, np.full(n, 1 / n), RESAMPLES)]) for n in sizes]


def _bounded(values: np.ndarray, scores: Scores) -> Bounded:
    """One seed resamples to itself, which would pass for certainty."""
    if min(map(len, scores)) < 2:
        return Bounded(float(values[0]))
    low, high = np.quantile(values[1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Bounded(float(values[0]), float(low), float(high))
