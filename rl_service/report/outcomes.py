"""What became of each seed, beyond its final values: whether and when it solved its task or met its threshold."""

import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from rl_service.errors import suggest
from rl_service.report.results import Arm, Results, TrialResult
from rl_service.report.text import MISSING, Table

_SHARE_THAT_SOLVES = 0.5

type Outcome = tuple[bool, float]
"""Whether a seed got there, and after how many env steps, which are infinite for never."""


def outcome_tables(results: Results) -> dict[str, tuple[Table, pd.DataFrame]]:
    """By the name of their files."""
    tables = {}
    sparse = [arm for arm in results.arms if any("eval/success" in result.series for result in arm.finished)]
    if sparse:
        title = f"Seeds that solved the task (a final eval/success of at least {_SHARE_THAT_SOLVES:g})"
        tables["success"] = _tabulate(title, "solved", "first success", sparse, _success)
    if limited := [arm for arm in results.arms if arm.finished and arm.trial.settings.stop.metric]:
        thresholds = " or ".join(dict.fromkeys(arm.trial.settings.stop.threshold for arm in limited))
        tables["threshold"] = _tabulate(f"Steps to {thresholds}", "reached", "threshold", limited, _threshold)
    return tables


def solved_count(arm: Arm) -> str:
    return f"{sum(_success(result)[0] for result in arm.finished)} of {len(arm.finished)}"


def outcome_notes(results: Results) -> Iterator[str]:
    for metric in dict.fromkeys(arm.trial.settings.stop.metric for arm in results.arms if arm.finished):
        if metric and metric not in results.metrics:
            yield f"stop.metric '{metric}' was never logged, so it ended no trial. {suggest(metric, results.metrics)}"
    for result in results.trials:
        if note := skill_note({name: series.values[-1] for name, series in result.series.items()}):
            yield f"{result.trial.name}: {note}"


def skill_note(latest: dict[str, float]) -> str:
    """From the latest value of each metric."""
    for name, skill in latest.items():
        reward, _, what = name.rpartition("/")
        if what == "chosen_skill":
            tie = ", only because all skills tied on the task" if latest.get(f"{reward}/skills_tie") else ""
            return f"`skill: best` chose skill {skill:g}{tie}."
    return ""


def _success(result: TrialResult) -> Outcome:
    """The first success is that of training. Without its exact step, the first row that shows one stands in."""
    steps, shares = result.series.get("episode/success") or result.series.get("eval/success") or (np.empty(0),) * 2
    first = min([*steps[shares > 0][:1], result.value("exploration/first_success") or math.inf])
    return (result.value("eval/success") or 0) >= _SHARE_THAT_SOLVES, first


def _threshold(result: TrialResult) -> Outcome:
    stop = result.trial.settings.stop
    is_met = stop.is_met_by(result.value(str(stop.metric)))
    return is_met, result.env_steps if is_met else math.inf


def _tabulate(
    title: str, verb: str, event: str, arms: list[Arm], outcome_of: Callable[[TrialResult], Outcome]
) -> tuple[Table, pd.DataFrame]:
    """The median counts the seeds that never got there, so that failing does not make an arm look quick."""
    cells = []
    data: list[dict[str, Any]] = []
    column = f"env_steps_to_{event.replace(' ', '_')}"
    for arm in arms:
        flags, steps = zip(*map(outcome_of, arm.finished), strict=True)
        median, each = _steps(statistics.median(steps)), "  ".join(map(_steps, steps))
        cells.append([arm.label, f"{sum(flags)} of {len(flags)}", median, each])
        for result, flag, step in zip(arm.finished, flags, steps, strict=True):
            data.append({"arm": arm.name, "seed": result.trial.seed, verb: flag, column: step})
    frame = pd.DataFrame(data).replace(math.inf, math.nan).astype({column: "Int64"})
    return Table(title, ["arm", verb, f"median steps to {event}", "each seed"], cells), frame


def _steps(count: float) -> str:
    return MISSING if math.isinf(count) else f"{count:,.0f}"
