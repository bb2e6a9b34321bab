"""What a spec's trials logged, read at the spec's own stop and grouped into arms."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rl_service.errors import InputError, suggest
from rl_service.report.statistics import Estimate, estimate_mean, is_rate
from rl_service.spec.model import Overview
from rl_service.spec.trial import Experiment, Trial
from rl_service.store.folder import Row, TrialFolder
from rl_service.store.layout import folders_in
from rl_service.store.lineage import (
    SetAside,
    describe_set_aside,
    superseded,
    with_earlier_behaviour,
    with_searched_points,
)
from rl_service.store.location import Location
from rl_service.store.output import Shelf, experiment_root
from rl_service.store.standing import standing

STDERR_SUFFIX = "_stderr"
"""A trial that averages many runs logs `<metric>_stderr` beside each metric."""
COUNT_PREFIX = "episodes_with/"
"""A metric that only some episodes report has their number beside it."""
_USUAL_METRIC = "eval/task_return"


class NoData(Exception):
    """Why one claim or figure cannot be worked out. The rest of the report goes on."""


class Series(NamedTuple):
    steps: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class TrialResult:
    trial: Trial
    folder: TrialFolder
    state: str
    """`finished` only if the trial has used its present budget."""
    env_steps: int
    """Where its result was measured, or else how far it has got."""
    error: str
    series: dict[str, Series]
    is_past: bool = False
    """Whether it was trained beyond its present budget."""

    def value(self, metric: str, by_env_steps: int | None = None) -> float | None:
        """Measured at the trial's end, or in the last round up to a step. An older value never stands in."""
        if metric not in self.series:
            return None
        steps, values = self.series[metric]
        if by_env_steps is None or by_env_steps >= self.env_steps:
            found = values[steps == self.env_steps]
        else:
            found = values[(steps > by_env_steps - self.trial.steps_per_round) & (steps <= by_env_steps)]
        return float(found[-1]) if len(found) else None

    def arrays(self) -> dict[str, dict[str, np.ndarray]]:
        return self.folder.arrays(self.env_steps if self.is_past else None)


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

    def is_rate(self, metric: str) -> bool:
        logged = [
            value for result in self.finished if metric in result.series for value in result.series[metric].values
        ]
        return is_rate(logged)

    def episodes_with(self, metric: str, by_env_steps: int | None = None) -> str:
        """Such as `3 of 20 episodes`, over its seeds. Empty if every episode reported the metric."""
        counts = self.values(COUNT_PREFIX + metric, by_env_steps)
        if not counts:
            return ""
        if not metric.startswith("eval/"):
            return f"{sum(counts.values()):g} episodes"
        each, seeds = self.trial.settings.evaluation.episodes, self.values(metric, by_env_steps)
        return f"{sum(counts.get(seed, each) for seed in seeds):g} of {each * len(self.finished)} episodes"


@dataclass(frozen=True)
class Results:
    experiment: Experiment
    arms: list[Arm]
    set_aside: list[SetAside] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    """About arms whose trials ran with an earlier version."""

    @property
    def notes(self) -> list[str]:
        return self.caveats + ([] if self.experiment.smoke else describe_set_aside(self.set_aside))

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
        named = [overview.search.metric] if overview.search else []
        named += overview.claimed_metrics + [metric for figure in overview.figures for metric in figure.metrics]
        known = [metric for metric in dict.fromkeys([*named, _USUAL_METRIC]) if metric in self.metrics]
        others = (m for m in self.metrics if not m.startswith(("perf/", COUNT_PREFIX)))
        return known or [m for m in others if not m.endswith(STDERR_SUFFIX)][:4]

    def require(self, metric: str) -> None:
        if metric not in self.metrics:
            raise NoData(f"no trial has logged '{metric}'. {suggest(metric, self.metrics)}")

    def frame(self) -> pd.DataFrame:
        """One row for each trial. Only finished ones have metrics, so that no mean takes in the others."""
        rows = []
        for result in self.trials:
            row = _about(result) | {"env_steps": result.env_steps, "error": result.error}
            row["folder"] = str(result.folder.root)
            if result.state == "finished":
                values = {metric: result.value(metric) for metric in sorted(result.series)}
                row |= {metric: math.nan if value is None else value for metric, value in values.items()}
            rows.append(row)
        return pd.DataFrame(rows)

    def curves(self) -> pd.DataFrame:
        """One row for each value that a trial logged up to its stop."""
        logged = [
            (index, *entry) for index, result in enumerate(self.trials) for entry in sorted(result.series.items())
        ]
        lengths = [len(series.steps) for _, _, series in logged]
        trials = pd.DataFrame([_about(result) for result in self.trials])
        frame = trials.iloc[np.repeat([index for index, _, _ in logged], lengths)].reset_index(drop=True)
        steps, values = np.concatenate([np.empty((2, 0)), *(np.array(series) for _, _, series in logged)], axis=1)
        metrics = np.repeat([metric for _, metric, _ in logged], lengths)
        return frame.assign(metric=metrics, env_steps=steps.astype(int), value=values)


def _about(result: TrialResult) -> dict[str, Any]:
    trial = result.trial
    names = {"spec": trial.spec, "variant": trial.variant, "arm": trial.arm, "seed": trial.seed}
    return names | trial.point | {"state": result.state}


def read_results(output: Location, experiment: Experiment) -> Results:
    shelf = Shelf(output)
    experiment, caveats = with_earlier_behaviour(shelf, with_searched_points(shelf, experiment))
    arms = defaultdict(list)
    for trial, folder in shelf.place_all(experiment):
        # Not by name, in which numbers are rounded.
        arms[trial.variant, repr(trial.point)].append(_read_trial(trial, folder))
    grouped = [Arm(results[0].trial.arm, results) for results in arms.values()]
    return Results(experiment, grouped, superseded(shelf, experiment), caveats)


def read_run(folder: TrialFolder) -> Results:
    """One trial as it last ran. It is named with the start of its own id, since its twin may stand beside it."""
    trial = folder.trial()
    arm = Arm(f"{trial.name} ({(folder.run_ids() or [folder.record()['uid']])[-1][:8]})", [_read_trial(trial, folder)])
    return Results(Experiment(trial.spec, Overview(), [trial], trial.smoke), [arm])


def require_results(output: Location, results: Results) -> None:
    if any(result.series or result.state == "failed" for result in results.trials):
        return
    if any(entry.learns_the_same for entry in results.set_aside):
        return
    problem = f"{results.experiment.name} has no results yet in {output}. Run `rl-service tune` first."
    if experiment_root(output, results.experiment).children():
        advice = "If the trials there were meant, give the same --profile and --set as they had."
        raise InputError(" ".join([problem, *results.notes, advice]))
    others = [root.name for root in output.children() if folders_in(root)]
    raise InputError(f"{problem} These have results: {', '.join(others)}." if others else problem)


def _read_trial(trial: Trial, folder: TrialFolder) -> TrialResult:
    found = standing(trial, folder)
    if found.last_step is None:
        return TrialResult(
            trial, folder, found.state, found.status.env_steps, found.status.error, _series_of(found.rows)
        )
    series = _series_of([row for row in found.rows if row["env_steps"] <= found.last_step])
    return TrialResult(trial, folder, found.state, found.last_step, "", series, found.is_past)


def _series_of(rows: list[Row]) -> dict[str, Series]:
    """If a step was logged twice, the later row counts."""
    by_step = sorted({row["env_steps"]: row for row in rows}.items())
    series = {}
    for metric in set().union(*rows) - {"env_steps", "time"}:
        if points := [(step, row[metric]) for step, row in by_step if metric in row]:
            series[metric] = Series(*np.array(points, float).T)
    return series
