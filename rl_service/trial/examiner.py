"""What a trial does at each evaluation: play fresh episodes, and keep a snapshot and data for figures."""

import functools
import time
from typing import Any

import numpy as np

from rl_service.envs.step import EnvBatch
from rl_service.rollout.diagnostics import choose_starts, diagnose
from rl_service.rollout.evaluation import evaluate, make_evaluation_envs
from rl_service.seeding import derive_seed
from rl_service.spec.trial import Trial
from rl_service.store.checkpoints import Snapshots
from rl_service.store.folder import TrialFolder

# However few envs a trial trains on, evaluation may use this many.
_ENVS_ALWAYS_ALLOWED = 10


class Examiner:
    def __init__(self, trial: Trial, folder: TrialFolder, algorithm: Any) -> None:
        self.trial, self.folder, self.algorithm = trial, folder, algorithm
        self.settings = trial.settings
        self._choices = (folder.parent() or folder).root / "choices.json"

    @property
    def module(self) -> Any:
        return self.algorithm.env_runner.module

    @functools.cached_property
    def envs(self) -> EnvBatch:
        most = max(_ENVS_ALWAYS_ALLOWED, self.settings.resources.num_envs_per_env_runner)
        return make_evaluation_envs(self.settings.env, self.module, self.settings.evaluation.episodes, most)

    def choose_starts(self) -> None:
        if any(reward.states_to_try(at_start=True) is not None for reward in self.module.rewards.by_name.values()):
            self._choices.write_json(choose_starts(self.module, self.envs, derive_seed(self.trial.seed, "start")))
            self.algorithm.set_weights(self.module.rewards.state_dict(prefix="rewards."))

    def examine(self) -> dict[str, float]:
        if not self.settings.algorithm.has_policy:
            self._write_arrays(self.algorithm.arrays())
            return {}
        started, env_steps, settings = time.perf_counter(), self.algorithm.env_steps, self.settings.evaluation
        seed = derive_seed(self.trial.seed, "evaluation", env_steps)
        arguments = (self.module, self.envs, settings.episodes, seed, settings.explore, env_steps)
        earlier = sum(self.envs.visit_maps())
        metrics = evaluate(*arguments).metrics
        if maps := self.envs.visit_maps():
            self._write_arrays({"visits": {"kind": "map", "counts": sum(maps) - earlier}})
        if (seen := self.algorithm.coverage) and seen.points.size:
            self._write_arrays({"cells": {"kind": "cells", "points": seen.points, "visits": seen.visits}})
        diagnosis = diagnose(*arguments)
        self._write_arrays(diagnosis.arrays | self._extend_series(diagnosis.series, env_steps))
        Snapshots(self.folder).save(env_steps, self.algorithm.get_weights())
        self.algorithm.seconds["evaluate"] += time.perf_counter() - started
        return metrics | diagnosis.metrics | (self._choices.read_json() or {})

    def close(self) -> None:
        if "envs" in vars(self):
            self.envs.close()

    def _write_arrays(self, by_name: dict[str, dict[str, Any]]) -> None:
        for name, arrays in by_name.items():
            self.folder.write_arrays(name, arrays)

    def _extend_series(self, series: dict[str, np.ndarray], env_steps: int) -> dict[str, dict[str, Any]]:
        stored, extended = self.folder.arrays() if series else {}, {}
        for name, values in series.items():
            old = stored.get(name, {"x": np.empty(0), "y": np.empty((0, len(values)))})
            earlier = old["x"] < env_steps
            extended[name] = {
                "kind": "lines",
                "x": np.append(old["x"][earlier], env_steps),
                "y": np.vstack([old["y"][earlier], values]),
                "labels": [str(index) for index in range(len(values))],
                "x_label": "env steps",
                "y_label": name.replace("_", " "),
            }
        return extended
