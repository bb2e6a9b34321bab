"""A background thread that copies folders to MLflow, so that neither its speed nor an outage reaches training."""

import threading
import time
from typing import Any

from rl_service.spec.trial import Experiment
from rl_service.store.folder import TrialFolder
from rl_service.store.location import redact
from rl_service.store.output import experiment_name
from rl_service.tracking.run import MirroredRun
from rl_service.tracking.store import Tracking

_PAUSE_S = 5.0
_TRIES_AT_THE_END = 3


class Mirror:
    def __init__(self, tracking: Tracking) -> None:
        self.tracking = tracking
        self.error = ""
        """Why MLflow is behind, if it is."""
        self._behind: dict[str, tuple[Experiment, TrialFolder]] = {}
        self._runs: dict[str, MirroredRun] = {}
        self._experiment_ids: dict[str, str] = {}
        self._client: Any = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def notify(self, experiment: Experiment, folder: TrialFolder) -> None:
        """Says that the folder may have changed."""
        self._behind[str(folder.root)] = experiment, folder

    def close(self, timeout_s: float | None = None) -> bool:
        """Sends what is left, and returns whether MLflow is now complete."""
        self._closing.set()
        self.start()
        self._thread.join(timeout_s)
        if self._thread.is_alive():
            self.error = self.error or "there was no time to send everything"
        return not self._thread.is_alive() and not self._behind

    def _work(self) -> None:
        self._catch_up()
        while not self._closing.wait(_PAUSE_S):
            self._catch_up()
        for attempt in range(_TRIES_AT_THE_END):
            time.sleep(attempt if self._behind else 0)
            self._catch_up()

    def _catch_up(self) -> None:
        failures = 0
        for key in list(self._behind):
            experiment, folder = self._behind.pop(key)
            try:
                if self._run_of(experiment, folder).catch_up().state != "running":
                    del self._runs[key]
            except Exception as error:
                self.error = redact(f"{type(error).__name__}: {' '.join(str(error).split()):.200}")
                # To the back of the queue, and looked up anew, in case someone deleted the run.
                self._runs.pop(key, None)
                self._experiment_ids.clear()
                self.notify(experiment, folder)
                if (failures := failures + 1) == 2:
                    return

    def _run_of(self, experiment: Experiment, folder: TrialFolder) -> MirroredRun:
        self._client = self._client or self.tracking.client()
        name, key = experiment_name(experiment.name, experiment.smoke), str(folder.root)
        if name not in self._experiment_ids:
            description = experiment.overview.description
            self._experiment_ids[name] = self.tracking.experiment_id(self._client, name, description)
        if key not in self._runs:
            self._runs[key] = MirroredRun(self._client, self._experiment_ids[name], folder)
        return self._runs[key]
