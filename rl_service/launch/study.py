"""One variant's search. Optuna is told all that the folders hold before each question, so it keeps no state."""

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from rl_service.launch.halving import Score
from rl_service.launch.job import Job
from rl_service.seeding import derive_seed
from rl_service.spec.scheduler import Search
from rl_service.spec.space import Coordinates, Space
from rl_service.store.standing import standing

_RANDOM_POINTS_AT_FIRST = 5
_TRIES_FOR_A_NEW_POINT = 100


@dataclass
class Point:
    coordinates: Coordinates
    jobs: list[Job]
    """None at all, if its settings were refused."""
    scores: dict[int, dict[float, float]] = field(default_factory=dict)
    """By seed and env steps. Higher is better."""
    finals: dict[int, float] = field(default_factory=dict)
    is_stopped: bool = False
    has_failed: bool = False

    @property
    def is_finished(self) -> bool:
        return 0 < len(self.jobs) == len(self.finals)

    def score_at(self, rung: float) -> float | None:
        """The mean over the seeds that have got there, of the first score of each from there on."""
        firsts = [next((s for step, s in curve.items() if step >= rung), None) for curve in self.scores.values()]
        reached = [score for score in firsts if score is not None]
        return fmean(reached) if reached else None


class Study:
    def __init__(self, settings: Search, space: Space, budget: int) -> None:
        self.settings, self.space = settings, space
        self.points: list[Point] = []
        self.rungs: list[float] = []
        rung = float(settings.grace_period or max(1, budget // 10))
        while settings.early_stopping and rung < budget:
            self.rungs.append(rung)
            rung *= settings.reduction_factor

    def add(self, coordinates: Coordinates, jobs: list[Job]) -> Point:
        """With what their folders hold already."""
        self.points.append(point := Point(coordinates, jobs, has_failed=not jobs))
        for job in jobs:
            found, metric = standing(job.trial, job.folder), self.settings.metric
            rows = (row for row in found.rows if row["env_steps"] <= (found.last_step or math.inf))
            self.hear(point, job, [(row["env_steps"], row[metric]) for row in rows if metric in row])
            point.is_stopped |= found.state == "stopped early"
            if found.state == "finished":
                self.finish(point, job)
        return point

    def hear(self, point: Point, job: Job, scores: list[Score]) -> bool:
        """Returns whether the seed has just reached a step at which points are compared."""
        curve, sign = point.scores.setdefault(job.trial.seed, {}), 1 if self.settings.mode == "max" else -1
        before = max(curve, default=0)
        curve |= {step: sign * score if math.isfinite(score) else -math.inf for step, score in scores}
        return any(before < rung <= max(curve, default=0) for rung in self.rungs)

    def finish(self, point: Point, job: Job) -> None:
        curve = point.scores.get(job.trial.seed, {})
        point.finals[job.trial.seed] = curve[max(curve)] if curve else -math.inf

    def is_behind(self, point: Point, job: Job) -> bool:
        """Successive halving, of points and not of seeds. It waits for one whole point, so that there is a best."""
        reached = [rung for rung in self.rungs if rung <= max(point.scores[job.trial.seed], default=0)]
        if not reached or not any(other.is_finished for other in self.points):
            return False
        scores = [score for other in self.points if (score := other.score_at(reached[-1])) is not None]
        bar = np.quantile(scores, 1 - 1 / self.settings.reduction_factor, method="nearest")
        own = point.score_at(reached[-1])
        return own is not None and own < float(bar)

    def propose(self) -> Coordinates | None:
        """None if every point that can be found has been tried."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        distributions = self._distributions()
        history = [self._as_trial(point, distributions) for point in self.points]
        for attempt in range(_TRIES_FOR_A_NEW_POINT):
            seed = derive_seed("search", len(history), attempt) % 2**32
            # Among a few choices, the most promising point has often been tried already.
            sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
            if not attempt:
                sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_POINTS_AT_FIRST, seed=seed)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.add_trials(history if not attempt else [])
            drawn = study.ask(distributions).params
            rounded = {name: float(f"{value:.6g}") for name, value in drawn.items()}
            coordinates = {
                d.name: min(max(rounded[d.name], d.extremes[0]), d.extremes[-1]) for d in self.space.dimensions
            }
            if all(coordinates != point.coordinates for point in self.points):
                return coordinates
        return None

    def _distributions(self) -> dict[str, Any]:
        from optuna.distributions import CategoricalDistribution, FloatDistribution

        return {
            d.name: CategoricalDistribution(d.extremes)
            if d.kind == "choice"
            else FloatDistribution(d.options[0], d.options[1], log=d.kind == "loguniform")
            for d in self.space.dimensions
        }

    def _as_trial(self, point: Point, distributions: dict[str, Any]) -> Any:
        """Optuna ranks pruned trials by how far they got, so one that failed counts as pruned at the start."""
        from optuna.trial import TrialState, create_trial

        known: dict[str, Any] = {"params": point.coordinates, "distributions": distributions}
        if point.is_finished:
            return create_trial(value=fmean(point.finals.values()), **known)
        if not (point.is_stopped or point.has_failed):
            return create_trial(state=TrialState.RUNNING, **known)
        reached = {int(rung): score for rung in self.rungs if (score := point.score_at(rung)) is not None}
        return create_trial(state=TrialState.PRUNED, intermediate_values={} if point.has_failed else reached, **known)
