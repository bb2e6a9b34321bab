"""A trial together with the place where its results go."""

from contextlib import suppress
from dataclasses import dataclass

from rl_service.credentials import redact
from rl_service.spec.trial import Experiment, Trial
from rl_service.store.folder import State, TrialFolder
from rl_service.store.layout import experiment_name
from rl_service.store.standing import standing


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    trial: Trial
    folder: TrialFolder

    @property
    def label(self) -> str:
        return redact(f"{self.trial.spec}: {self.trial.name}")

    @property
    def lease_name(self) -> str:
        return f"{experiment_name(self.trial.spec, self.trial.smoke)}/{self.trial.identity}"

    @property
    def is_searched(self) -> bool:
        return self.trial.variant in self.experiment.spaces

    @property
    def ranked_by(self) -> str | None:
        """The metric by which a scheduler or a search judges it."""
        overview = self.experiment.overview
        scheduler = overview.search if self.is_searched else overview.scheduler
        return scheduler.metric if scheduler and not self.experiment.smoke else None

    def is_complete(self) -> bool:
        return standing(self.trial, self.folder).is_complete

    def queue(self) -> None:
        if not self.folder.exists():
            self.folder.create(self.trial)
            return
        self.folder.upgrade(self.trial)
        (self.folder.artifacts / "error.txt").delete()
        self.folder.set_state(self.trial, "waiting")

    def keep(self) -> None:
        """For one that is complete. An extension that got nowhere is no longer wanted, and neither is its error."""
        self.folder.upgrade(self.trial)
        found = standing(self.trial, self.folder)
        if found.state == "finished" and found.status.state != "finished" and not found.is_past:
            (self.folder.artifacts / "error.txt").delete()
            self.mark("finished")

    def mark(self, state: State, error: str = "") -> None:
        """A full disk must not end the other trials. A trial left unmarked counts as unfinished."""
        with suppress(OSError):
            self.folder.set_state(self.trial, state, error=error)
