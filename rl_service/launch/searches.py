"""Runs each spec's `search`: adds the trials of new points as workers come free, and stops those of weak points."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from rl_service.errors import InputError
from rl_service.launch import fit
from rl_service.launch.halving import Score
from rl_service.launch.job import Job
from rl_service.launch.study import Point, Study
from rl_service.launch.warm_start import WarmStarts
from rl_service.spec.trial import Experiment
from rl_service.store.location import Location
from rl_service.store.output import Shelf


class Searches:
    def __init__(self, jobs: list[Job], output: Location, fresh: bool) -> None:
        """`jobs` hold the points so far, and get those that are added."""
        self.jobs, self.output, self.fresh = jobs, output, fresh
        self.has_refused_points = False
        self._studies: dict[tuple[str, str], tuple[Experiment, Study]] = {}
        self._homes: dict[str, tuple[Study, Point]] = {}
        by_point = defaultdict(list)
        for job in jobs:
            if job.trial.variant in job.experiment.spaces:
                by_point[job.trial.spec, job.trial.variant, repr(job.trial.point)].append(job)
        for (spec, variant, _), seeds in by_point.items():
            experiment, trial = seeds[0].experiment, seeds[0].trial
            space, settings = experiment.spaces[variant], experiment.overview.search
            coordinates = space.locate(trial.point)
            assert settings and coordinates
            study = Study(settings, space, trial.settings.stop.env_steps or 0)
            self._enrol(self._studies.setdefault((spec, variant), (experiment, study))[1], coordinates, seeds)

    def trials_to_come(self) -> int:
        return sum((s.space.num_samples - len(s.points)) * len(s.points[0].jobs) for _, s in self._studies.values())

    def new_jobs(self, machines: list[fit.Machine] | None, say: Callable[[str], None]) -> Iterator[Job]:
        """Queued and ready to run. Each point is chosen only when the first of its seeds is asked for."""
        for experiment, study in self._studies.values():
            while len(study.points) < study.space.num_samples:
                if (coordinates := study.propose()) is None:
                    say(f"{experiment.name}: the search has tried all {len(study.points)} points that there are.")
                    break
                try:
                    shelf = Shelf(self.output)
                    trials = list(map(shelf.pin, study.space.trials_at(coordinates)))
                    fit.check_fit(trials if machines else [], machines or [])
                    jobs = [Job(experiment, trial, shelf.place(trial, self.fresh)) for trial in trials]
                    starts = WarmStarts([job for job in jobs if not job.is_complete()], self.output)
                except InputError as error:
                    say(f"The search passes over a point: {error}")
                    self.has_refused_points = True
                    study.add(coordinates, [])
                    continue
                self.jobs += jobs
                self._enrol(study, coordinates, jobs)
                for job in starts.pending:
                    job.queue()
                yield from filter(starts.hand_over, starts.pending)

    def is_stopped(self, job: Job) -> bool:
        return job.trial.identity in self._homes and self._homes[job.trial.identity][1].is_stopped

    def should_stop(self, job: Job, scores: list[Score]) -> bool:
        study, point = self._homes[job.trial.identity]
        if study.hear(point, job, scores) and study.is_behind(point, job):
            point.is_stopped = True
        return point.is_stopped

    def end(self, job: Job, state: str, scores: list[Score]) -> None:
        if job.trial.identity in self._homes:
            study, point = self._homes[job.trial.identity]
            study.hear(point, job, scores)
            point.has_failed |= state == "failed"
            if state == "finished":
                study.finish(point, job)

    def _enrol(self, study: Study, coordinates: dict[str, float], jobs: list[Job]) -> None:
        point = study.add(coordinates, jobs)
        self._homes |= {job.trial.identity: (study, point) for job in jobs}
