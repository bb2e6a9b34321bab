"""One trial's life in its folder: restore, train, log, evaluate, checkpoint, finish."""

import logging
import time

from rl_service.policy.config import config_of
from rl_service.policy.video import record_trial_video, wants_video
from rl_service.spec.trial import Trial
from rl_service.store.checkpoints import Checkpoints, Snapshots
from rl_service.store.folder import Row, State, TrialFolder
from rl_service.store.standing import early_ending, is_evaluated, standing
from rl_service.trial.examiner import Examiner

_LOGS_PER_TRIAL = 100
_EVALUATIONS_PER_TRIAL = 10
_MOST_TIME_ON_CHECKPOINTS = 0.1
# Each write to a bucket is a billed request.
_WRITE_INTERVAL_IN_A_BUCKET_S = 30.0

logger = logging.getLogger(__name__)


class Training:
    """Rows are only ever added. After a crash, steps that were logged already are retrained but not relogged."""

    def __init__(self, trial: Trial, folder: TrialFolder) -> None:
        self.trial, self.folder, self.settings = trial, folder, trial.settings
        self.budget = trial.settings.stop.model_dump(include={"env_steps", "episodes"}, exclude_none=True)
        self.checkpoints = Checkpoints(folder)
        self.rows = folder.rows()
        self.algorithm = config_of(trial).build_algo(use_copy=False)
        self.examiner = Examiner(trial, folder, self.algorithm)
        self.saved_steps, self.written_rows = 0, len(self.rows)
        self.next_checkpoint = time.monotonic() + self.settings.checkpoints.interval_s
        self.next_write = 0.0
        self.ending: Row | None = None

    @property
    def env_steps(self) -> int:
        return self.algorithm.env_steps

    @property
    def share_done(self) -> float:
        share = self.algorithm.share_done(**self.budget) if self.budget else 0.0
        if self.ending:
            return self.env_steps / self.ending["env_steps"]
        if limit := self.settings.stop.time_total_s:
            # Steps that are trained again after a crash must first catch up with the log.
            is_ahead = self.env_steps > self._logged_steps()
            share = max(share, min(sum(self.algorithm.seconds.values()) / limit, 1 if is_ahead else 0.999))
        return share

    def restore(self) -> None:
        parent = self.folder.parent()
        if parent and not self.rows and not self.checkpoints.latest_step():
            self._take_over(parent)
        if not self.env_steps:
            self._resume_or_begin()
        self.ending = early_ending(self.trial, self.rows)
        self.folder.write_spec(self.trial)
        self.write("running")

    def train_for(self, seconds: float) -> bool:
        """Returns whether the trial has finished."""
        deadline = time.monotonic() + seconds
        while (share := self.share_done) < 1:
            if time.monotonic() > deadline:
                if time.monotonic() > self.next_write:
                    self.write("running")
                return False
            if time.monotonic() > self.next_checkpoint:
                self._try_checkpoint()
            steps = self.env_steps
            self.algorithm.training_step(**self.budget)
            self._log_if_due(steps, share)
        self._log_the_end()
        self.checkpoint()
        if wants_video(self.trial):
            record_trial_video(self.trial, self.folder, self.algorithm.env_runner.module, self.env_steps)
        else:
            # These would be about an earlier policy.
            for name in ("video.mp4", "no_video.txt"):
                (self.folder.artifacts / name).delete()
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
        self.next_write = 0.0 if self.folder.root.is_local else time.monotonic() + _WRITE_INTERVAL_IN_A_BUCKET_S

    def close(self) -> None:
        self.examiner.close()
        self.algorithm.stop()

    def _resume_or_begin(self) -> None:
        if state := self.checkpoints.load_latest():
            self.algorithm.set_state(state["algorithm"])
            self.saved_steps = self.env_steps
            self.rows += [row for row in state["last_rows"] if row["env_steps"] > self._logged_steps()]
        elif self.trial.has_policy:
            if self.settings.start_from:
                self.algorithm.set_weights(Snapshots(self.folder, "start").load()[1])
            self.examiner.choose_starts()

    def _take_over(self, parent: TrialFolder) -> None:
        """Keeps the training of a folder with other evaluation settings, and evaluates its snapshots anew."""
        found, snapshots = standing(self.trial, parent), Snapshots(parent)
        state = None if found.is_past else Checkpoints(parent).load_latest()
        if not state and found.last_step is not None:
            rows = [row for row in found.rows if row["env_steps"] <= found.last_step]
        elif state:
            by_step = {row["env_steps"]: row for row in state["last_rows"] + found.rows}
            rows = [row for step, row in sorted(by_step.items()) if step <= Checkpoints(parent).latest_step()]
        else:
            return
        if choices := parent.choices.read_json():
            self.folder.choices.write_json(choices)
        for index, row in enumerate(rows):
            if is_evaluated(row):
                self.algorithm.env_steps, weights = snapshots.load(int(row["env_steps"]))
                self.algorithm.set_weights(weights)
                rows[index] = {name: value for name, value in row.items() if "eval/" not in name} | self._examine()
        self.rows = rows
        # These come from training, so no evaluation can make them again.
        if cells := parent.arrays(self.env_steps if found.is_past else None).get("cells"):
            self.folder.write_arrays("cells", cells)
        if state:
            self.algorithm.set_state(state["algorithm"])
            self.checkpoint()
        else:
            # Weights without their optimiser and replay must not pass for a checkpoint.
            self.saved_steps = self.env_steps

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

    def _examine(self) -> Row:
        row = self.examiner.examine()
        self.folder.keep_arrays(self.env_steps)
        return row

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
        self._add_row(self._examine() if is_milestone else {})

    def _add_row(self, evaluation: Row) -> None:
        self.rows.append(
            {"env_steps": self.env_steps, "time": time.time()} | self.algorithm.take_metrics() | evaluation
        )
        self.ending = early_ending(self.trial, self.rows[-1:])

    def _log_the_end(self) -> None:
        """A trial that was stopped, and then given the steps it had reached as its budget, has no row or no values."""
        if self._logged_steps() < self.env_steps:
            self._add_row(self._examine())
        elif self.trial.has_policy and self._logged_steps() == self.env_steps and not is_evaluated(self.rows[-1]):
            self.rows[-1] |= self._examine()
            self.written_rows = min(self.written_rows, len(self.rows) - 1)
