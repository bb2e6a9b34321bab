"""Hands jobs to Ray Tune, and passes what it reports on to the screen and to MLflow."""

import itertools
import logging
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from rl_service import ray_internals
from rl_service.credentials import redact
from rl_service.launch import fit
from rl_service.launch.cluster import NodeWatch
from rl_service.launch.halving import Halving
from rl_service.launch.job import Job
from rl_service.launch.progress import Progress
from rl_service.launch.searches import Searches
from rl_service.launch.session import set_environment
from rl_service.store.checkpoints import Checkpoints
from rl_service.tracking.mirror import Mirror
from rl_service.trial.trainable import Ticket, TrialTrainable

_RETRIES_PER_CHECKPOINT = 3
_LOST = "its process or node was lost"
_WAYS_TO_BE_LOST = ". A crash, os._exit, too little memory, or native code that outlasts env.step_timeout_s does that."
# The folders are the record, and signals and the screen are ours to handle.
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "RAY_AIR_NEW_OUTPUT": "0",
}


@dataclass(frozen=True)
class Driver:
    """What all the jobs of a launch share."""

    progress: Progress
    mirror: Mirror
    halving: Halving
    searches: Searches
    stop: threading.Event
    nodes: NodeWatch | None
    """On a cluster."""
    most_at_once: int | None
    """With an embedded Ray."""


class _Hook:
    def __init__(self, jobs: list[Job], driver: Driver) -> None:
        self.jobs, self.driver = jobs, driver

    def _job(self, trial: Any) -> Job:
        return self.jobs[trial.config["ticket"].index]

    def _end(self, job: Job, state: Any, error: str = "", scores: Any = ()) -> None:
        if state != "finished":
            job.mark(state, error)
        self.driver.searches.end(job, state, scores)
        self.driver.progress.end(job, state, error)
        self.driver.mirror.notify(job.experiment, job.folder)

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its hooks for a kind of restore that we do not use. Threads cannot be pickled."""
        return {}


class _Reporter(_Hook, tune.Callback):
    def on_step_end(self, trials: list[Any], **info: Any) -> None:
        nodes = self.driver.nodes
        if nodes and nodes.is_hopeless(
            lambda: [self._job(trial).trial for trial in trials if trial.status == trial.PENDING],
            any(trial.status == trial.RUNNING for trial in trials),
            self.driver.progress.say,
        ):
            self.driver.stop.set()

    def on_trial_result(self, trial: Any, result: dict[str, Any], **info: Any) -> None:
        job = self._job(trial)
        if "env_steps" in result:
            self.driver.progress.update(job, result["env_steps"], result["share_done"], dict(result["latest"]))
        self.driver.mirror.notify(job.experiment, job.folder)

    def on_trial_complete(self, trial: Any, **info: Any) -> None:
        job, result = self._job(trial), trial.last_result
        # Tune keeps each trial's last result.
        result.pop("latest", None)
        if "error" in result:
            self._end(job, "failed", result["error"])
        elif result["share_done"] < 1:
            self._end(job, "stopped early")
        else:
            self._end(job, "finished", scores=result["scores"])
            if job.ranked_by and not result["scores"]:
                self.driver.progress.say(f"  It never logged {job.ranked_by}, so it could not be ranked.")

    def on_trial_error(self, trial: Any, **info: Any) -> None:
        advice = _WAYS_TO_BE_LOST if _cause(trial) == _LOST else ""
        self._end(self._job(trial), "failed", f"after {trial.num_failures} tries: {_cause(trial):.500}{advice}")


class _Retries(_Hook, tune.Callback):
    """A long trial on spot machines may be cut off any number of times, so each checkpoint renews its retries."""

    def __init__(self, jobs: list[Job], driver: Driver) -> None:
        super().__init__(jobs, driver)
        self.resumed_from: dict[str, int] = {}

    def on_trial_recover(self, trial: Any, **info: Any) -> None:
        job, before = self._job(trial), self.resumed_from.get(trial.trial_id, 0)
        with suppress(OSError):
            self.resumed_from[trial.trial_id] = Checkpoints(job.folder).latest_step()
        if (step := self.resumed_from.get(trial.trial_id, 0)) > before:
            trial.max_failures = trial.num_failures + _RETRIES_PER_CHECKPOINT
        self.driver.progress.retry(job, step, _cause(trial))


def _cause(trial: Any) -> str:
    error = ray_internals.last_error(trial)
    cause = getattr(error, "cause", None)
    if error is None or (cause is None and "actor" in type(error).__name__.lower()):
        return _LOST
    return redact(f"{type(cause or error).__name__}: {' '.join(str(cause or error).split())}")


class _Scheduler(_Hook, FIFOScheduler):
    def __init__(self, jobs: list[Job], driver: Driver) -> None:
        _Hook.__init__(self, jobs, driver)
        FIFOScheduler.__init__(self)

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """Picks who gets a free actor. The oldest may have its own half started, which Tune would throw away."""
        return next((t for t in reversed(tune_controller.get_trials()) if t.status == t.PENDING), None)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        job = self._job(trial)
        judge = self.driver.searches if job.is_searched else self.driver.halving
        return self.STOP if judge.should_stop(job, result["scores"]) else self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        # The last scores of a trial that finished still set the bar for the others.
        if result.get("share_done", 0) >= 1 and not self._job(trial).is_searched:
            for score in result["scores"]:
                self.driver.halving.should_stop(self._job(trial), [score])


class _Feeder(_Hook, Searcher):
    """Gives Tune one job at a time, so that a search chooses each point as late as it can."""

    def __init__(self, jobs: list[Job], driver: Driver, to_come: Iterator[Job]) -> None:
        _Hook.__init__(self, jobs, driver)
        Searcher.__init__(self)
        self.to_come = to_come

    def suggest(self, trial_id: str) -> Any:
        for job in self.to_come:
            if not self.driver.searches.is_stopped(job):
                self.jobs.append(job)
                return {"ticket": _ticket(len(self.jobs) - 1, job, self.driver)}
            self._end(job, "stopped early")
        return self.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass


class _StopWhenAsked(_Hook, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        if self.driver.stop.is_set():
            self.driver.progress.stopping()
        return self.driver.stop.is_set()


def _leaves_no_trace(job: Job) -> bool:
    """A user's code may keep state anywhere in its process, and one fault on a GPU spoils the process for good."""
    return not job.trial.has_foreign_code and not job.trial.settings.resources.num_gpus_per_learner


def _ticket(index: int, job: Job, driver: Driver) -> Ticket:
    bundles = fit.bundles_with_memory(job.trial) if driver.nodes else job.trial.settings.resources.bundles()
    return Ticket(index, job, bundles)


def run_jobs(ready: list[Job], driver: Driver, further: Iterator[Job] | None = None) -> None:
    """`further` is asked for a job each time that there is room for one, after those that are ready."""
    searched = [job for job in driver.searches.jobs if job.is_searched]
    reuses_actors = all(map(_leaves_no_trace, ready + searched))
    if further or any(job.is_searched for job in ready):
        jobs: list[Job] = []
        space, feed = (
            {},
            {"search_alg": _Feeder(jobs, driver, itertools.chain(ready, further or ())), "num_samples": -1},
        )
    else:
        jobs, tickets = ready, [_ticket(index, job, driver) for index, job in enumerate(ready)]
        space, feed = {"ticket": tune.grid_search(tickets)}, {}
    for name in ("ray.tune", "ray.air", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    scratch = tempfile.TemporaryDirectory(prefix="rl-service-tune-", ignore_cleanup_errors=True)
    with scratch, set_environment(_TUNE_SETTINGS), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tune.Tuner(
            TrialTrainable,
            param_space=space,
            tune_config=tune.TuneConfig(
                **feed,
                reuse_actors=reuses_actors,
                scheduler=_Scheduler(jobs, driver),
                max_concurrent_trials=driver.most_at_once,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=scratch.name,
                verbose=0,
                stop=_StopWhenAsked(jobs, driver),
                callbacks=[_Reporter(jobs, driver), _Retries(jobs, driver)],
                failure_config=tune.FailureConfig(max_failures=_RETRIES_PER_CHECKPOINT),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
