"""Applies each spec's `scheduler`: one of Tune's ASHA schedulers for each variant."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from rl_service.errors import InputError
from rl_service.launch.job import Job
from rl_service.spec.trial import Experiment

type Score = tuple[float, float]
"""Env steps, and the scheduler's metric at them."""


def check_scheduler(experiment: Experiment) -> None:
    scheduler = experiment.overview.scheduler or experiment.overview.search
    section = "search" if experiment.overview.search else "scheduler"
    if scheduler is None or experiment.smoke:
        return
    budgets = [trial.settings.stop.env_steps or 0 for trial in experiment.trials]
    if not all(budgets) and section == "scheduler":
        raise InputError(f"{experiment.name}: scheduler compares trials at equal env steps, so give stop.env_steps")
    if scheduler.grace_period and scheduler.grace_period >= max(budgets):
        raise InputError(f"{experiment.name}: {section}.grace_period should be below stop.env_steps, {max(budgets):,}")


class Halving:
    def __init__(self, jobs: list[Job]) -> None:
        """Tune's schedulers start empty, so they are told what earlier runs logged, in the order it was logged."""
        self._schedulers: dict[tuple[str, str], Any] = {}
        self._heard: dict[str, float] = {}
        jobs = [job for job in jobs if job.ranked_by and not job.is_searched]
        for job in sorted(jobs, key=lambda job: -_budget(job)):
            self._enrol(job)
        logged = [(row, job) for job in jobs for row in job.folder.rows() if job.ranked_by in row]
        for row, job in sorted(logged, key=lambda pair: pair[0]["time"]):
            self.should_stop(job, [(row["env_steps"], row[str(job.ranked_by)])])

    def should_stop(self, job: Job, scores: Iterable[Score]) -> bool:
        """Scores that were given before are passed over."""
        for env_steps, score in scores:
            if env_steps > self._heard[job.trial.identity]:
                self._heard[job.trial.identity] = env_steps
                scheduler = self._schedulers[job.trial.spec, job.trial.variant]
                result = {"env_steps": env_steps, "score": score}
                if scheduler.on_trial_result(None, _stand_in(job), result) == scheduler.STOP:
                    return True
        return False

    def _enrol(self, job: Job) -> None:
        from ray.tune.schedulers import ASHAScheduler

        settings, group = job.experiment.overview.scheduler, (job.trial.spec, job.trial.variant)
        assert settings
        if group not in self._schedulers:
            grace_period = settings.grace_period or max(1, _budget(job) // 10)
            self._schedulers[group] = ASHAScheduler(
                time_attr="env_steps",
                metric="score",
                mode=settings.mode,
                max_t=max(_budget(job), grace_period),
                grace_period=grace_period,
                reduction_factor=settings.reduction_factor,
                # Those that reach their budget finish by themselves.
                stop_last_trials=False,
            )
        self._schedulers[group].on_trial_add(None, _stand_in(job))
        self._heard[job.trial.identity] = -1


def _budget(job: Job) -> int:
    return job.trial.settings.stop.env_steps or 0


def _stand_in(job: Job) -> Any:
    """Trials of earlier runs have no Tune trial, and ASHA asks one for nothing but its id."""
    return SimpleNamespace(trial_id=job.trial.identity)
