"""`rl-service tune`: runs whatever is left to do of some experiments."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

from rl_service.credentials import redact
from rl_service.envs import cores
from rl_service.errors import InputError
from rl_service.launch import fit
from rl_service.launch.cluster import NodeWatch, check_nodes_share, refuse_disposable_results
from rl_service.launch.halving import Halving, check_scheduler
from rl_service.launch.job import Job
from rl_service.launch.plan import cores_per_cpu, describe_arms, unseen_entries
from rl_service.launch.progress import Progress
from rl_service.launch.searches import Searches
from rl_service.launch.session import cluster_address, ray_session, set_environment
from rl_service.launch.signals import StopRequest
from rl_service.launch.warm_start import WarmStarts
from rl_service.report.text import tally
from rl_service.spec.trial import Experiment
from rl_service.store.layout import output_location, reading
from rl_service.store.lease import lease
from rl_service.store.lineage import describe_set_aside, superseded, with_searched_points
from rl_service.store.location import Location
from rl_service.store.names import claim_name, describe_renaming
from rl_service.store.output import Shelf, trial_folders
from rl_service.store.probe import fault_in_writing
from rl_service.store.standing import standing
from rl_service.tracking.mirror import Mirror
from rl_service.tracking.store import Tracking

_MLFLOW_PATIENCE_WHEN_STOPPED_S = 10


@dataclass(frozen=True)
class Destination:
    """Where trials run and where their results go, as the options give them."""

    output: str | None = None
    tracking_uri: str | None = None
    address: str | None = None
    num_cpus: int | None = None


def launch(experiments: list[Experiment], destination: Destination, fresh: bool = False) -> int:
    """Returns the exit code."""
    refuse_disposable_results(destination.output, destination.tracking_uri)
    output = output_location(destination.output)
    tracking = Tracking.resolve(destination.tracking_uri, output)
    address = cluster_address(destination.address)
    if address and destination.num_cpus:
        raise InputError(f"--num-cpus sizes an embedded Ray, and has no effect on the cluster at {address}")
    jobs = _jobs_of(experiments, output, fresh)
    pending: list[Job] = []
    complete: list[Job] = []
    for job in jobs:
        (complete if job.is_complete() else pending).append(job)
    if not address:
        fit.check_fit([job.trial for job in pending], [fit.this_machine(destination.num_cpus)])
    starts, searches = WarmStarts(pending, output), Searches(jobs, output, fresh)
    if fault := fault_in_writing(output / ".probe"):
        raise InputError(redact(f"cannot write to the output {output}: {fault}"))

    mirror = Mirror(tracking)
    with lease(output, [job.lease_name for job in jobs], starts.source_paths()), StopRequest() as stop:
        for experiment in experiments:
            _introduce(experiment, output, fresh)
        if complete:
            print(f"{len(complete)} trials had finished already. --fresh runs them anew.", flush=True)
        for job in complete:
            job.keep()
        try:
            if pending or searches.trials_to_come():
                _run(jobs, starts, searches, address, destination.num_cpus, mirror, stop.event)
        finally:
            _settle(jobs, output, mirror)
            mirrored = mirror.close(_MLFLOW_PATIENCE_WHEN_STOPPED_S if stop.signal else None)
    _summarise(jobs, output, stop)
    if not mirrored:
        print(f"MLflow at {tracking} is behind ({mirror.error}). Nothing is lost: run again to catch it up.")
    print(f"Dashboard: {mirror.page() if tracking.is_server else _ui_command(tracking, destination)}")
    return 128 + stop.signal if stop.signal else int(searches.has_refused_points or not all(map(Job.is_complete, jobs)))


def _jobs_of(experiments: list[Experiment], output: Location, fresh: bool) -> list[Job]:
    jobs = []
    for experiment in experiments:
        check_scheduler(experiment)
        with reading(output):
            jobs += [Job(experiment, *pair) for pair in trial_folders(output, experiment, fresh or experiment.smoke)]
    return jobs


def _run(
    jobs: list[Job],
    starts: WarmStarts,
    searches: Searches,
    address: str | None,
    num_cpus: int | None,
    mirror: Mirror,
    stop: Event,
) -> None:
    from rl_service.launch.tuner import Driver, run_jobs

    # The points so far stand for those that a search has yet to choose.
    trials = [job.trial for job in starts.pending] + [job.trial for job in jobs if job.is_searched]
    to_come = searches.trials_to_come()
    machine, nodes = fit.this_machine(num_cpus), NodeWatch() if address else None
    spare = {} if nodes or to_come else {cores.PER_CPU: str(cores_per_cpu(trials, machine.cpus))}
    with (
        set_environment(spare),
        ray_session(address, int(machine.cpus)),
        Progress(len(starts.pending) + to_come) as progress,
    ):
        if nodes:
            nodes.check_fit(trials)
            check_nodes_share(starts.output)
        for job in starts.pending:
            if not stop.is_set():
                job.queue()
                mirror.notify(job.experiment, job.folder)
        _hide_superseded(jobs, starts.output, mirror)
        mirror.start()
        most_at_once = None if nodes else fit.most_at_once(trials, machine)
        driver = Driver(progress, mirror, Halving(jobs), searches, stop, nodes, most_at_once)
        waves = starts.waves() or [[]]
        for wave in waves:
            ready = [] if stop.is_set() else [job for job in wave if starts.hand_over(job)]
            if to_come and wave is waves[-1] and not stop.is_set():
                run_jobs(ready, driver, searches.new_jobs(None if nodes else [machine], progress.say))
            elif ready:
                run_jobs(ready, driver)


def _introduce(experiment: Experiment, output: Location, fresh: bool) -> None:
    claim_name(output, experiment)
    set_aside = [] if fresh or experiment.smoke else describe_set_aside(superseded(Shelf(output), experiment))
    notes = [*unseen_entries(experiment.trials), *describe_renaming(output, experiment), *set_aside]
    print(describe_arms(experiment), *(f"  {note}" for note in notes), sep="\n", flush=True)


def _hide_superseded(jobs: list[Job], output: Location, mirror: Mirror) -> None:
    """The folders are told too, so that `status` and `clean` need no spec to know."""
    for job in jobs:
        with suppress(OSError):
            job.folder.set_superseded(None)
    for experiment in {job.experiment.name: job.experiment for job in jobs}.values():
        shelf = Shelf(output)
        for entry in superseded(shelf, with_searched_points(shelf, experiment)):
            with suppress(OSError):
                entry.folder.set_superseded(entry.reason)
            mirror.notify(experiment, entry.folder, superseded=True)


def _settle(jobs: list[Job], output: Location, mirror: Mirror) -> None:
    """Trials that earlier runs finished are mirrored too, in case MLflow was down then."""
    for job in jobs:
        if job.folder.status().state == "running":
            job.mark("interrupted")
        mirror.notify(job.experiment, job.folder)
    _hide_superseded(jobs, output, mirror)


def _summarise(jobs: list[Job], output: Location, stop: StopRequest) -> None:
    standings = [standing(job.trial, job.folder) for job in jobs]
    for job, found in zip(jobs, standings, strict=True):
        if found.state == "failed":
            print(f"{job.label} failed: {found.status.error}\n  Details: {job.folder.artifacts}")
    print(f"Trials: {tally(found.state for found in standings)}. Results: {output}")
    if stop.signal:
        print("Stopped. To resume, run the same command again, without --fresh.")


def _ui_command(tracking: Tracking, destination: Destination) -> str:
    options = ["--output", str(tracking.output)] if destination.output else []
    options += ["--tracking-uri", str(tracking)] if destination.tracking_uri else []
    return shlex.join(["rl-service", "ui", *options])
