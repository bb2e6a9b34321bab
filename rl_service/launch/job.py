"""A trial together with the place where its results go."""

from dataclasses import dataclass

from rl_service.spec.trial import Experiment, Trial
from rl_service.store.folder import TrialFolder


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    trial: Trial
    folder: TrialFolder

    @property
    def label(self) -> str:
        return f"{self.trial.spec}: {self.trial.name}"

    def is_complete(self) -> bool:
        return self.folder.status().completes(self.trial)
