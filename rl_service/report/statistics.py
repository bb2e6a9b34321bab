"""Means over seeds, and how far they can be trusted."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
SEEDS_FOR_BOOTSTRAP = 10
_RESAMPLES = 5000


class Estimate(NamedTuple):
    mean: float
    stderr: float = math.nan
    """NaN where it is unknown, as with one seed."""
    degrees_of_freedom: float = math.inf

    @property
    def interval(self) -> tuple[float, float]:
        """Student's t."""
        # scipy.stats takes nearly as long to import as torch, and most commands need neither.
        from scipy.special import stdtrit

        half_width = float(stdtrit(self.degrees_of_freedom, (1 + CONFIDENCE) / 2)) * self.stderr
        return self.mean - half_width, self.mean + half_width


def is_rate(values: Sequence[float]) -> bool:
    """Nothing declares a metric's range, so one that has never left 0 to 1 is taken for a rate."""
    return all(0 <= value <= 1 for value in values)


def within_a_rate(interval: tuple[float, float]) -> tuple[float, float]:
    low, high = np.clip(interval, 0, 1)
    return float(low), float(high)


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """For a share of episodes. Unlike Student's t, it has a width even if all of them came out the same."""
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    middle = (successes + z**2 / 2) / (trials + z**2)
    half_width = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return middle - half_width if successes else 0.0, middle + half_width if successes < trials else 1.0


def estimate_mean(values: Sequence[float]) -> Estimate:
    if len(values) == 1:
        return Estimate(values[0])
    # A run that diverged may have logged an infinity.
    with np.errstate(invalid="ignore", over="ignore"):
        stderr = np.std(values, ddof=1) / math.sqrt(len(values))
        return Estimate(float(np.mean(values)), float(stderr), len(values) - 1)


def combine(terms: Iterable[tuple[float, Estimate]]) -> Estimate:
    """A weighted sum of independent means. With the weights 1 and -1, its interval is Welch's."""
    weights, estimates = zip(*terms, strict=True)
    means, stderrs, freedoms = np.array(estimates).T
    with np.errstate(all="ignore"):
        variances = (weights * stderrs) ** 2
        # Welch and Satterthwaite's approximation. It is 0/0 when no seed differs from another.
        freedom = np.nan_to_num(variances.sum() ** 2 / (variances**2 / freedoms).sum(), nan=np.inf, posinf=np.inf)
        return Estimate(float(np.dot(weights, means)), float(np.sqrt(variances.sum())), float(freedom))


def interquartile_mean(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """The mean without the lowest and highest quarters, each rounded down to whole seeds."""
    count = np.shape(values)[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(-1)


def bootstrap_interval(values: Sequence[float]) -> tuple[float, float]:
    """The percentile interval of the interquartile mean. Seeded, so that a report does not change by itself."""
    resamples = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))
    with np.errstate(invalid="ignore", over="ignore"):
        low, high = np.quantile(interquartile_mean(resamples), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
