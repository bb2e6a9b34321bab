"""`rl-service tune --debug`: one trial in this process, where breakpoints, prints and profilers reach it."""

import bdb
import sys
from contextlib import closing
from dataclasses import replace

from rl_service import plugins
from rl_service.algorithms.resources import Resources
from rl_service.envs.habits import needs_own_process
from rl_service.envs.settings import EnvSettings
from rl_service.errors import InputError, SettingError, exit_as_error
from rl_service.launch.job import Job
from rl_service.launch.progress import key_figure
from rl_service.launch.session import ray_session
from rl_service.launch.warm_start import WarmStarts
from rl_service.spec.checks import check_trial
from rl_service.spec.schedules import check_schedules
from rl_service.spec.trial import Experiment, Trial
from rl_service.store.folder import latest_values
from rl_service.store.lease import lease
from rl_service.store.location import Location
from rl_service.store.output import Shelf
from rl_service.trial.failure import describe_failure

# Time at a breakpoint must not pass for an env that hangs.
_NO_TIMEOUT_S = 1e9


def debug(experiment: Experiment, output: Location) -> int:
    """Returns the exit code. The trial starts anew, and is kept with the smoke trials, as it may be tampered with."""
    if experiment.path:
        plugins.import_from(experiment.path.parent)
    shelf = Shelf(output)
    placed = shelf.place_all(experiment)
    chosen = next((trial for trial, folder in placed if folder.status().state == "failed"), placed[0][0])
    trial = _in_one_process(chosen)
    job = Job(replace(experiment, trials=[trial], smoke=True, spaces={}), trial, shelf.place(trial, fresh=True))
    print(f"Debugging {job.label} in this process, into {job.folder.root}", flush=True)
    _check(trial)
    starts = WarmStarts([job], output)
    with lease(output, [job.lease_name], starts.source_paths()):
        job.queue()
        starts.hand_over(job)
        try:
            _train(job)
        except KeyboardInterrupt, bdb.BdbQuit:
            job.mark("interrupted")
            raise KeyboardInterrupt from None
        except (Exception, SystemExit) as error:
            failure = describe_failure(exit_as_error(error, "a plug-in") if isinstance(error, SystemExit) else error)
            job.mark("failed", failure.message)
            print(f"{failure.details}\n{job.label} failed: {failure.message}", file=sys.stderr)
            return 1
    return 0


def _in_one_process(trial: Trial) -> Trial:
    settings, resources = trial.settings, trial.settings.resources
    if resources.num_env_runners or resources.num_learners:
        print("Its runners and Learners are folded into this process, so its numbers will differ from a real run's.")
        resources = Resources(
            num_envs_per_env_runner=resources.num_envs, num_gpus_per_learner=resources.num_gpus_per_learner
        )
    held_out = settings.evaluation.env and _here(settings.evaluation.env)
    evaluation = settings.evaluation.model_copy(update={"env": held_out})
    changes = {"env": _here(settings.env), "evaluation": evaluation, "resources": resources}
    recipe = trial.recipe | {"the option --debug": "given"}
    return replace(trial, settings=settings.model_copy(update=changes), recipe=recipe, smoke=True, is_scheduled=False)


def _here(env: EnvSettings) -> EnvSettings:
    backend = "auto" if env.backend == "subprocess" else env.backend
    return env.model_copy(update={"step_timeout_s": _NO_TIMEOUT_S, "backend": backend})


def _check(trial: Trial) -> None:
    """As loading a spec does, but with the traceback of a fault in the user's code."""
    try:
        check_schedules(trial.settings)
        check_trial(trial.settings, trial.files)
    except SettingError as error:
        if isinstance(error.__cause__, bdb.BdbQuit):
            raise KeyboardInterrupt from None
        if error.__cause__ and not isinstance(error.__cause__, InputError):
            print(describe_failure(error.__cause__).details, file=sys.stderr)
        raise
    if needs_own_process(trial.settings.env):
        print("Each copy of this env needs a process of its own, where breakpoints do not work.")


def _train(job: Job) -> None:
    from rl_service.trial.training import Training

    # RLlib puts its config into Ray's object store even when it has no remote worker to read it.
    with ray_session(None, num_cpus=1), closing(Training(job.trial, job.folder)) as training:
        training.restore()
        finished = False
        while not finished:
            finished = training.train_for(5)
            latest = latest_values(training.rows)
            state = "finished at" if finished else "is at"
            print(f"{job.label} {state} {training.env_steps:,} steps  {key_figure(job, latest)}", flush=True)
