"""A trial together with the place where its results go."""

from contextlib import suppress
from dataclasses import dataclass

from rl_service.credentials import redact
from rl_service.spec.trial import Experiment, Trial
from rl_service.store.folder import State, TrialFolder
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
    def ranked_by(self) -> str | None:
        """The metric by which a scheduler may stop it early."""
        scheduler = self.experiment.overview.scheduler
        return scheduler.metric if scheduler and not self.experiment.smoke else None

    def is_complete(self) -> bool:
        return standing(self.trial, self.folder).is_complete

    def mark(self, state: State, error: str = "") -> None:
        """A full disk must not end the other trials. A trial left unmarked counts as unfinished."""
        with suppress(OSError):
            self.folder.set_state(self.trial, state, error=error)
