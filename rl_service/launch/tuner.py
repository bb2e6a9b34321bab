"""Hands jobs to Ray Tune, and passes what it reports on to the screen and to MLflow."""

import logging
import tempfile
import threading
import warnings
from typing import Any

from ray import tune

from rl_service.launch.job import Job
from rl_service.launch.progress import Progress
from rl_service.launch.trainable import Ticket, TrialTrainable
from rl_service.tracking.mirror import Mirror

_RETRIES = 3


class _Local:
    """Tune pickles its callbacks for a kind of restore that we do not use. Threads cannot be pickled."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Reporter(_Local, tune.Callback):
    def __init__(self, jobs: list[Job], progress: Progress, mirror: Mirror) -> None:
        self.jobs, self.progress, self.mirror = jobs, progress, mirror

    def _job(self, trial: Any) -> Job:
        return self.jobs[trial.config["ticket"].index]

    def on_trial_result(self, trial: Any, result: dict[str, Any], **info: Any) -> None:
        job = self._job(trial)
        if "env_steps" in result:
            self.progress.update(job, result["env_steps"], result["share_done"], result["latest"])
        self.mirror.notify(job.experiment, job.folder)

    def on_trial_complete(self, trial: Any, **info: Any) -> None:
        self._end(self._job(trial))

    def on_trial_recover(self, trial: Any, **info: Any) -> None:
        self.progress.say(f"{self._job(trial).label} lost a process, and goes on from its last checkpoint")

    def on_trial_error(self, trial: Any, **info: Any) -> None:
        job, error = self._job(trial), trial.get_error()
        cause = " ".join(str(getattr(error, "cause", error)).split())
        job.folder.set_state(job.trial, "failed", error=f"after {trial.num_failures} tries: {cause:.500}")
        self._end(job)

    def _end(self, job: Job) -> None:
        self.progress.end(job)
        self.mirror.notify(job.experiment, job.folder)


class _StopWhenSet(_Local, tune.Stopper):
    def __init__(self, event: threading.Event) -> None:
        self.event = event

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.event.is_set()


def run_jobs(
    jobs: list[Job], progress: Progress, mirror: Mirror, stop: threading.Event, most_at_once: int | None
) -> None:
    tickets = [Ticket(index, job.trial, job.folder) for index, job in enumerate(jobs)]
    for name in ("ray.tune", "ray.air", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tune.Tuner(
            TrialTrainable,
            param_space={"ticket": tune.grid_search(tickets)},
            tune_config=tune.TuneConfig(
                reuse_actors=True,
                max_concurrent_trials=most_at_once if most_at_once and most_at_once < len(jobs) else None,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=scratch,
                verbose=0,
                stop=_StopWhenSet(stop),
                callbacks=[_Reporter(jobs, progress, mirror)],
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
