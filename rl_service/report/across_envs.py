"""The part of a comparison that sums up several envs: one normalised score for each method."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from rl_service.report import text
from rl_service.report.aggregate import Bounded, Scores, pooled_interquartile_mean, probability_of_improvement
from rl_service.report.drawing import literal
from rl_service.report.results import Arm
from rl_service.report.text import Table

type Bounds = dict[str, tuple[float, float]]
"""For each env, the values that become the scores 0 and 1."""

_MOST_METHODS_IN_PAIRS = 5


@dataclass(frozen=True)
class Summary:
    scores: dict[str, Bounded]
    """Best first."""
    tables: dict[str, tuple[Table, pd.DataFrame]]
    notes: list[str]


def summarize(methods: dict[str, dict[str, Arm]], metric: str, lower_is_better: bool, given: Bounds) -> Summary:
    """Every arm must have a finite value of the metric for each of its seeds."""
    tasks = list(next(iter(methods.values())))
    values = {name: [np.array([*arms[t].values(metric).values()]) for t in tasks] for name, arms in methods.items()}
    bounds = {}
    for index, task in enumerate(tasks):
        seen = np.concatenate([each[index] for each in values.values()])
        bounds[task] = given.get(task) or ((seen.max(), seen.min()) if lower_is_better else (seen.min(), seen.max()))
    scores = {name: list(map(_normalized, each, bounds.values(), strict=True)) for name, each in values.items()}
    means = {name: pooled_interquartile_mean(each) for name, each in scores.items()}
    means = dict(sorted(means.items(), key=lambda pair: -pair[1].value))

    title = f"Normalised {metric} over {len(tasks)} envs"
    tables = {"aggregate": _table(title, ["method"], "interquartile mean", {(n,): m for n, m in means.items()})}
    if chances := _chances({name: scores[name] for name in means}):
        tables["improvement"] = _table("Probability of improvement", ["method", "over"], "probability", chances)
    ranges = "; ".join(f"{task}, {text.number(low)} and {text.number(high)}" for task, (low, high) in bounds.items())
    origin = "" if given.keys() >= set(tasks) else " Without --bounds, these are the worst and best of all seeds."
    notes = [f"The scores 0 and 1 stand for: {ranges}.{origin}"]
    notes.append("Intervals across envs are percentile bootstraps, which resample the seeds within each env.")
    return Summary(means, tables, notes)


def draw_summary(axis: Axes, summary: Summary, colours: dict[str, str]) -> None:
    shown = [name for name in summary.scores if name in colours]
    for row, name in enumerate(shown):
        value, low, high = summary.scores[name]
        axis.hlines(row, low, high, color=colours[name], linewidth=6, alpha=0.45)
        axis.plot(value, row, "|", color=colours[name], markersize=12, markeredgewidth=2)
    axis.set_yticks(range(len(shown)), [literal(f"{name:.24}") for name in shown])
    axis.set(title="All envs", xlabel="interquartile mean of normalised scores", ylim=(len(shown) - 0.5, -0.5))


def _normalized(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    """An env in which all seeds tie favours no method."""
    zero, one = bounds
    return np.full(len(values), 0.5) if zero == one else (values - zero) / (one - zero)


def _chances(scores: dict[str, Scores]) -> dict[tuple[str, ...], Bounded]:
    """For each pair of a few methods, or else for the best against each of the others."""
    pairs = list(itertools.combinations(scores, 2))
    pairs = pairs if len(scores) <= _MOST_METHODS_IN_PAIRS else pairs[: len(scores) - 1]
    return {(first, second): probability_of_improvement(scores[first], scores[second]) for first, second in pairs}


def _table(title: str, keys: list[str], name: str, rows: dict[tuple[str, ...], Bounded]) -> tuple[Table, pd.DataFrame]:
    cells = [[*key, text.number(value, 3), text.interval((low, high), 3)] for key, (value, low, high) in rows.items()]
    data = pd.DataFrame([[*key, *each] for key, each in rows.items()], columns=[*keys, name, "low", "high"])
    return Table(title, [*keys, name, "95% interval"], cells), data


def has_all_values(arm: Arm, metric: str) -> bool:
    values = arm.values(metric).values()
    return len(values) == len(arm.results) and all(map(math.isfinite, values))
