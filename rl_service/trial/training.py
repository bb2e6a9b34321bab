"""One trial's life in its folder: restore, train, log, evaluate, checkpoint, finish."""

import logging
import time

from rl_service.policy.load import config_of
from rl_service.policy.video import record_trial_video
from rl_service.spec.trial import Trial
from rl_service.store.checkpoints import Checkpoints, Snapshots
from rl_service.store.folder import Row, State, TrialFolder
from rl_service.trial.examiner import Examiner

_LOGS_PER_TRIAL = 100
_EVALUATIONS_PER_TRIAL = 10
_MOST_TIME_ON_CHECKPOINTS = 0.1

logger = logging.getLogger(__name__)


class Training:
    """Rows are only ever added. After a crash, steps that were logged already are retrained but not relogged."""

    def __init__(self, trial: Trial, folder: TrialFolder) -> None:
        self.trial, self.folder, self.settings = trial, folder, trial.settings
        self.budget = trial.settings.stop.model_dump(exclude_none=True)
        self.checkpoints = Checkpoints(folder)
        self.rows = folder.rows()
        self.algorithm = config_of(trial).build_algo(use_copy=False)
        self.examiner = Examiner(trial, folder, self.algorithm)
        self.saved_steps, self.written_rows = 0, len(self.rows)
        self.next_checkpoint = time.monotonic() + self.settings.checkpoints.interval_s

    @property
    def env_steps(self) -> int:
        return self.algorithm.env_steps

    @property
    def share_done(self) -> float:
        return self.algorithm.share_done(**self.budget)

    def restore(self) -> None:
        if state := self.checkpoints.load_latest():
            self.algorithm.set_state(state["algorithm"])
            self.saved_steps = self.env_steps
            self.rows += [row for row in state["last_rows"] if row["env_steps"] > self._logged_steps()]
        elif self.settings.algorithm.has_policy:
            if self.settings.start_from:
                self.algorithm.set_weights(Snapshots(self.folder, "start").load()[1])
            self.examiner.choose_starts()
        self.folder.write_spec(self.trial)
        self.write("running")

    def train_for(self, seconds: float) -> bool:
        """Returns whether the trial has finished."""
        deadline = time.monotonic() + seconds
        while (share := self.share_done) < 1:
            if time.monotonic() > deadline:
                self.write("running")
                return False
            if time.monotonic() > self.next_checkpoint:
                self._try_checkpoint()
            steps = self.env_steps
            self.algorithm.training_step(**self.budget)
            self._log_if_due(steps, share)
        self.checkpoint()
        if self.settings.algorithm.has_policy:
            record_trial_video(self.trial, self.folder, self.algorithm.env_runner.module, self.env_steps)
        self.write("finished")
        return True

    def checkpoint(self) -> None:
        if self.env_steps > self.saved_steps:
            # With the rows, in case the process dies before they reach their own file.
            state = {"algorithm": self.algorithm.get_state(), "last_rows": self.rows[self.written_rows :]}
            self.checkpoints.save(self.env_steps, state, self.settings.checkpoints.num_to_keep)
            self.saved_steps = self.env_steps

    def write(self, state: State, error: str = "") -> None:
        if len(self.rows) > self.written_rows:
            self.folder.write_rows(self.rows)
            self.written_rows = len(self.rows)
        self.folder.set_state(self.trial, state, self.env_steps, error)

    def close(self) -> None:
        self.examiner.close()
        self.algorithm.stop()

    def _try_checkpoint(self) -> None:
        started = time.monotonic()
        try:
            self.checkpoint()
        except (OSError, RuntimeError) as error:
            # torch reports a full disk as a RuntimeError. The previous checkpoint stands.
            logger.warning("no checkpoint was written at step %d: %s", self.env_steps, error)
        took = time.monotonic() - started
        self.next_checkpoint = started + max(self.settings.checkpoints.interval_s, took / _MOST_TIME_ON_CHECKPOINTS)

    def _logged_steps(self) -> float:
        return self.rows[-1]["env_steps"] if self.rows else -1

    def _log_if_due(self, steps_before: int, share_before: float) -> None:
        now, share, interval = self.env_steps, self.share_done, self.settings.evaluation.interval

        def enters_new(parts: int) -> bool:
            return int(share * parts + 1e-9) > int(share_before * parts + 1e-9)

        is_regular = now // interval > steps_before // interval if interval else enters_new(_EVALUATIONS_PER_TRIAL)
        is_claimed = any(now <= step < now + self.algorithm.steps_per_round for step in self.trial.claim_steps)
        is_milestone = share >= 1 or is_regular or is_claimed
        if not is_milestone and not enters_new(_LOGS_PER_TRIAL):
            return
        if now <= self._logged_steps():
            self.algorithm.take_metrics()
            return
        row: Row = self.examiner.examine() if is_milestone else {}
        self.rows.append({"env_steps": now, "time": time.time()} | self.algorithm.take_metrics() | row)
