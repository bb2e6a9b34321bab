"""What a spec's trials logged, read at the spec's own stop and grouped into arms."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rl_service.errors import InputError, suggest
from rl_service.report.statistics import Estimate, estimate_mean
from rl_service.spec.trial import Experiment, Trial
from rl_service.store.folder import Row, TrialFolder
from rl_service.store.location import Location
from rl_service.store.output import experiment_root, trial_folders

STDERR_SUFFIX = "_stderr"
"""A trial that averages many runs logs `<metric>_stderr` beside each metric."""
_USUAL_METRIC = "eval/task_return"


class NoData(Exception):
    """Why one claim or figure cannot be worked out. The rest of the report goes on."""


class Series(NamedTuple):
    steps: np.ndarray
    values: np.ndarray

    def first(self, count: int) -> Series:
        return Series(self.steps[:count], self.values[:count])


@dataclass(frozen=True)
class TrialResult:
    trial: Trial
    folder: TrialFolder
    state: str
    """`finished` only if the trial has used its present budget."""
    env_steps: int
    error: str
    series: dict[str, Series]

    def value(self, metric: str, by_env_steps: int | None = None) -> float | None:
        """The last one, or the last one up to a step."""
        if metric not in self.series:
            return None
        steps, values = self.series[metric]
        count = len(steps) if by_env_steps is None else np.searchsorted(steps, by_env_steps, side="right")
        return float(values[count - 1]) if count else None


@dataclass(frozen=True)
class Arm:
    """The seeds of one variant at one point of its grid."""

    name: str
    results: list[TrialResult]

    @property
    def trial(self) -> Trial:
        """For what its seeds have in common."""
        return self.results[0].trial

    @cached_property
    def finished(self) -> list[TrialResult]:
        return [result for result in self.results if result.state == "finished"]

    @property
    def label(self) -> str:
        """Its name, marked if some of its seeds are left out of its averages."""
        whole = len(self.finished) == len(self.results)
        return self.name if whole else f"{self.name} ({len(self.finished)} of {len(self.results)} seeds)"

    def values(self, metric: str, by_env_steps: int | None = None) -> dict[int, float]:
        """By seed, for finished trials alone."""
        values = {result.trial.seed: result.value(metric, by_env_steps) for result in self.finished}
        return {seed: value for seed, value in values.items() if value is not None}

    def estimate(self, metric: str, by_env_steps: int | None = None) -> Estimate | None:
        values = list(self.values(metric, by_env_steps).values())
        if len(values) == 1:
            return Estimate(values[0], *self.values(metric + STDERR_SUFFIX, by_env_steps).values())
        return estimate_mean(values) if values else None


@dataclass(frozen=True)
class Results:
    experiment: Experiment
    arms: list[Arm]

    @cached_property
    def trials(self) -> list[TrialResult]:
        return [result for arm in self.arms for result in arm.results]

    @cached_property
    def metrics(self) -> list[str]:
        return sorted({metric for result in self.trials for metric in result.series})

    @cached_property
    def variants(self) -> dict[str, list[Arm]]:
        variants = defaultdict(list)
        for arm in self.arms:
            variants[arm.trial.variant].append(arm)
        return dict(variants)

    @cached_property
    def headline_metrics(self) -> list[str]:
        """Those that the spec cares about, the most important first."""
        overview = self.experiment.overview
        named = [claim.metric for claim in overview.claims] + [m for f in overview.figures for m in f.metrics]
        known = [metric for metric in dict.fromkeys([*named, _USUAL_METRIC]) if metric in self.metrics]
        return known or [m for m in self.metrics if not m.startswith("perf/") and not m.endswith(STDERR_SUFFIX)][:4]

    def require(self, metric: str) -> None:
        if metric not in self.metrics:
            raise NoData(f"no trial has logged '{metric}'. {suggest(metric, self.metrics)}")

    def frame(self) -> pd.DataFrame:
        """One row for each trial. Only finished ones have metrics, so that no mean takes in the others."""
        rows = []
        for result in self.trials:
            trial = result.trial
            row: dict[str, Any] = {"spec": trial.spec, "variant": trial.variant, "arm": trial.arm, "seed": trial.seed}
            row |= trial.point | {"state": result.state, "env_steps": result.env_steps, "error": result.error}
            row["folder"] = str(result.folder.root)
            if result.state == "finished":
                row |= {metric: result.value(metric) for metric in sorted(result.series)}
            rows.append(row)
        return pd.DataFrame(rows)


def read_results(output: Location, experiment: Experiment) -> Results:
    arms = defaultdict(list)
    for trial, folder in trial_folders(output, experiment):
        # Not by name, in which numbers are rounded.
        arms[trial.variant, repr(trial.point)].append(_read_trial(trial, folder))
    return Results(experiment, [Arm(results[0].trial.arm, results) for results in arms.values()])


def require_results(output: Location, results: Results) -> None:
    if any(result.series or result.state == "failed" for result in results.trials):
        return
    problem = f"{results.experiment.name} has no results yet in {output}. Run `rl-service tune` first."
    if experiment_root(output, results.experiment).children():
        raise InputError(f"{problem} The trials there may have had other settings: give the same --profile and --set.")
    others = [root.name for root in output.children() if any(TrialFolder(c).exists() for c in root.children())]
    raise InputError(f"{problem} These have results: {', '.join(others)}." if others else problem)


def _read_trial(trial: Trial, folder: TrialFolder) -> TrialResult:
    status = folder.status()
    state = "short of its budget" if status.state == "finished" and not status.completes(trial) else status.state
    series = _series_of(folder.rows(), trial.settings.stop.env_steps)
    return TrialResult(trial, folder, state, status.env_steps, status.error, series)


def _series_of(rows: list[Row], stop: int | None) -> dict[str, Series]:
    """Each metric up to its first value at or past the stop. If a step was logged twice, the later row counts."""
    by_step = sorted({row["env_steps"]: row for row in rows}.items())
    series = {}
    for metric in set().union(*rows) - {"env_steps", "time"}:
        steps = np.array([step for step, row in by_step if metric in row], float)
        values = np.array([row[metric] for _, row in by_step if metric in row], float)
        if len(steps):
            count = len(steps) if stop is None else int(np.searchsorted(steps, stop)) + 1
            series[metric] = Series(steps, values).first(count)
    return series
