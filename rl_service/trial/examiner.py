"""What a trial does at each evaluation: play fresh episodes, and keep a snapshot and data for figures."""

import functools
import time
from contextlib import closing, nullcontext
from typing import Any

import numpy as np

from rl_service.envs.settings import EnvSettings
from rl_service.envs.step import EnvBatch
from rl_service.policy.play import evaluation_env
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

    @property
    def module(self) -> Any:
        return self.algorithm.env_runner.module

    @functools.cached_property
    def envs(self) -> EnvBatch:
        return self._make_envs(evaluation_env(self.settings))

    def _make_envs(self, env: EnvSettings) -> EnvBatch:
        most = max(_ENVS_ALWAYS_ALLOWED, self.settings.resources.num_envs_per_env_runner)
        return make_evaluation_envs(env, self.module, self.settings.evaluation.episodes, most)

    def choose_starts(self) -> None:
        if any(reward.states_to_try(at_start=True) is not None for reward in self.module.rewards.by_name.values()):
            # Never in a held-out env, which must have no say in what is learned.
            with closing(self._make_envs(self.settings.env)) if self.settings.evaluation.env else nullcontext() as own:
                chosen = choose_starts(self.module, own or self.envs, derive_seed(self.trial.seed, "start"))
            self.folder.choices.write_json(chosen)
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
        return metrics | diagnosis.metrics | self.folder.choices.read_json({})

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
