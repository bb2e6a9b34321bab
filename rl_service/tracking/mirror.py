"""A background thread that copies folders to MLflow, so that neither its speed nor an outage reaches training."""

import threading
import time
from typing import Any, NamedTuple

from rl_service.spec.trial import Experiment
from rl_service.store.folder import TrialFolder
from rl_service.store.layout import experiment_name
from rl_service.tracking.run import MirroredRun
from rl_service.tracking.store import Tracking, brief, runs_page

_PAUSE_S = 5.0
_TRIES_AT_THE_END = 3
_FAILED_UPLOADS_PER_ROUND = 2
# A run that waits for its files is held in memory.
_RUNS_BETWEEN_UPLOADS = 50


class _Notice(NamedTuple):
    experiment: Experiment
    folder: TrialFolder
    superseded: bool


class Mirror:
    def __init__(self, tracking: Tracking) -> None:
        self.tracking = tracking
        self.error = ""
        """Why MLflow is behind, if it is."""
        self._behind: dict[str, _Notice] = {}
        self._unsent_files: dict[str, MirroredRun] = {}
        self._states: dict[str, str] = {}
        self._experiment_ids: dict[str, str] = {}
        self._client: Any = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def notify(self, experiment: Experiment, folder: TrialFolder, superseded: bool = False) -> None:
        """Says that the folder may have changed. The run of a superseded trial is marked and hidden."""
        self._behind[str(folder.root)] = _Notice(experiment, folder, superseded)

    def close(self, timeout_s: float | None = None) -> bool:
        """Sends what is left, and returns whether MLflow is now complete."""
        self._closing.set()
        self.start()
        self._thread.join(timeout_s)
        if self._thread.is_alive():
            self.error = self.error or "there was no time to send everything"
        return not (self._thread.is_alive() or self._behind or self._unsent_files)

    def page(self) -> str:
        """Where a tracking server shows the runs."""
        return runs_page(str(self.tracking), next(iter(self._experiment_ids.values()), None))

    def _work(self) -> None:
        self._catch_up()
        while not self._closing.wait(_PAUSE_S):
            self._catch_up()
        for attempt in range(_TRIES_AT_THE_END):
            time.sleep(attempt if self._behind or self._unsent_files else 0)
            self._catch_up()

    def _catch_up(self) -> None:
        """Files go apart from their runs, since they may go to another service, which may be the one that is down."""
        for count, key in enumerate(list(self._behind), start=1):
            notice = self._behind.pop(key)
            try:
                self._send_run(key, notice)
            except Exception as error:
                self.error = brief(error)
                # To the back of the queue, and looked up anew, in case someone deleted the experiment.
                self._behind.setdefault(key, notice)
                self._experiment_ids.clear()
                if not self._store_answers():
                    return
            if count % _RUNS_BETWEEN_UPLOADS == 0:
                self._send_files()
        self._send_files()

    def _send_run(self, key: str, notice: _Notice) -> None:
        experiment, folder, superseded = notice
        if not folder.exists():
            return
        self._client = self._client or self.tracking.client()
        name, state = experiment_name(experiment.name, experiment.smoke), folder.status().state
        with self.tracking.lock():
            if name not in self._experiment_ids:
                description = experiment.overview.description
                self._experiment_ids[name] = self.tracking.experiment_id(self._client, name, description)
            run = MirroredRun(self.tracking, self._client, self._experiment_ids[name], folder)
            run.catch_up(superseded)
        if superseded:
            self._unsent_files.pop(key, None)
        elif state != "running" or self._states.get(key) != state or key in self._unsent_files:
            # Files are sent only as a trial starts or ends, since only its prints change in between.
            self._unsent_files[key] = run
        self._states[key] = state

    def _send_files(self) -> None:
        failures = 0
        for key in list(self._unsent_files):
            run = self._unsent_files.pop(key)
            try:
                run.send_files()
            except Exception as error:
                self.error = f"it has no videos or other files, after {brief(error)}"
                self._unsent_files[key] = run
                if (failures := failures + 1) == _FAILED_UPLOADS_PER_ROUND:
                    return

    def _store_answers(self) -> bool:
        try:
            self._client.search_experiments(max_results=1)
        except Exception:
            return False
        return True
