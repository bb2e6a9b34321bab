"""One trial's life in its folder: restore, train, log, evaluate, checkpoint, finish."""

import logging
import time
from typing import Any

from rl_service.algorithms.config import ArrayConfig, config_for
from rl_service.envs.batch import EnvBatch
from rl_service.rollout.evaluation import evaluate, make_evaluation_envs
from rl_service.seeding import derive_seed
from rl_service.spec.trial import Trial
from rl_service.store.checkpoints import Checkpoints, Snapshots
from rl_service.store.folder import Row, State, TrialFolder

_LOGS_PER_TRIAL = 100
_EVALUATIONS_PER_TRIAL = 10
_MOST_TIME_ON_CHECKPOINTS = 0.1

logger = logging.getLogger(__name__)


def config_of(trial: Trial) -> ArrayConfig:
    settings = trial.settings
    sections = (settings.env, settings.algorithm, settings.rewards, settings.resources)
    return config_for(settings.algorithm).describe_trial(*sections, trial.seed, trial.files)


class Training:
    """Rows are only ever added. After a crash, steps that were logged already are retrained but not relogged."""

    def __init__(self, trial: Trial, folder: TrialFolder) -> None:
        self.trial, self.folder, self.settings = trial, folder, trial.settings
        self.budget = trial.settings.stop.env_steps
        self.checkpoints = Checkpoints(folder)
        self.rows = folder.rows()
        self.algorithm = config_of(trial).build_algo(use_copy=False)
        self.evaluation_envs: EnvBatch | None = None
        self.saved_steps, self.written_rows = 0, len(self.rows)
        self.next_checkpoint = time.monotonic() + self.settings.checkpoints.interval_s

    @property
    def env_steps(self) -> int:
        return self.algorithm.env_steps

    def restore(self) -> None:
        if state := self.checkpoints.load_latest():
            self.algorithm.set_state(state["algorithm"])
            self.saved_steps = self.env_steps
            self.rows += [row for row in state["last_rows"] if row["env_steps"] > self._logged_steps()]
        self.folder.write_spec(self.trial)
        self.write("running")

    def train_for(self, seconds: float) -> bool:
        """Returns whether the trial has finished."""
        deadline = time.monotonic() + seconds
        while self.env_steps < self.budget:
            before = self.env_steps
            self.algorithm.training_step(self.budget)
            self._log_if_due(before)
            if self.env_steps < self.budget and time.monotonic() > self.next_checkpoint:
                self._try_checkpoint()
            if self.env_steps < self.budget and time.monotonic() > deadline:
                self.write("running")
                return False
        self.checkpoint()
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
        if self.evaluation_envs:
            self.evaluation_envs.close()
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

    def _log_if_due(self, before: int) -> None:
        now, next_round = self.env_steps, self.env_steps + self.algorithm.steps_per_round

        def crossed(interval: float) -> bool:
            return now // interval > before // interval

        evaluates = (
            now >= self.budget
            or crossed(self.settings.evaluation.interval or self.budget / _EVALUATIONS_PER_TRIAL)
            or any(now <= step < next_round for step in self.trial.claim_steps)
        )
        if not evaluates and not crossed(self.budget / _LOGS_PER_TRIAL):
            return
        if now <= self._logged_steps():
            self.algorithm.take_metrics()
            return
        row: Row = self._evaluate() if evaluates else {}
        self.rows.append({"env_steps": now, "time": time.time()} | self.algorithm.take_metrics() | row)

    def _evaluate(self) -> dict[str, Any]:
        started = time.perf_counter()
        module, settings = self.algorithm.env_runner.module, self.settings.evaluation
        if self.evaluation_envs is None:
            most = max(10, self.settings.resources.num_envs_per_env_runner)
            self.evaluation_envs = make_evaluation_envs(self.settings.env, module, settings.episodes, most)
        seed = derive_seed(self.trial.seed, "evaluation", self.env_steps)
        result = evaluate(module, self.evaluation_envs, settings.episodes, seed, settings.explore, self.env_steps)
        Snapshots(self.folder).save(self.env_steps, self.algorithm.get_weights())
        self.algorithm.seconds["evaluate"] += time.perf_counter() - started
        return result.metrics
