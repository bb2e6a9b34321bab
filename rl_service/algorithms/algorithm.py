"""The training step that all our algorithms share: sample one fragment, and hand it to the Learners."""

import math
import time
from collections import defaultdict
from typing import Any

import numpy as np
import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from rl_service.errors import TransientError
from rl_service.ray_internals import WithoutLogFolder
from rl_service.rewards.reward_set import Columns
from rl_service.rollout.collector import Rollout
from rl_service.rollout.columns import join_columns, map_columns
from rl_service.rollout.evaluation import mean_by_name
from rl_service.rollout.runner import prepare_process
from rl_service.seeding import derive_seed

_RUNNER_RESTART_TIMEOUT_S = 120


class ArrayAlgorithm(WithoutLogFolder, Algorithm):
    """Checkpoints hold everything but the envs, so episodes start afresh after a restore."""

    def __init__(self, config: Any, **kwargs: Any) -> None:
        self._config_class = type(config)
        super().__init__(config, **kwargs)

    def get_default_config(self) -> AlgorithmConfig:
        return self._config_class()

    def setup(self, config: Any) -> None:
        prepare_process(config.files, derive_seed(config.trial_seed, "main"), config.num_cpus_for_main_process)
        super().setup(config)
        self.env_steps = self.updates = 0
        self.length = config.settings.fragment_length(config.num_envs)
        self.seconds: dict[str, float] = defaultdict(float)
        self._logged_steps, self._logged_seconds = 0, 0.0
        self._rows: list[dict[str, float]] = []
        # In one process and on one device, the runner acts with the Learner's own weights, uncopied.
        self.shares_module = self.learner_group.is_local and not config.num_gpus_per_learner
        if self.shares_module:
            [self.env_runner.module] = self.call_learners(lambda learner: learner.agent)
        self._fetch_weights()

    @property
    def steps_per_round(self) -> int:
        return self.length * self.config.num_envs

    def step(self) -> dict[str, float]:
        self.training_step()
        return self.take_metrics()

    def share_done(self, env_steps: int) -> float:
        return self.env_steps / env_steps

    def training_step(self, env_steps: int | None = None) -> None:
        """One round. It ends early at `env_steps`, unless the Learner needs batches of one size."""
        length, num_envs = self.length, self.config.num_envs
        if env_steps is not None and not self.config.learner_class.needs_whole_fragments:
            length = min(length, math.ceil((env_steps - self.env_steps) / num_envs))
        started = time.perf_counter()
        fragment, episodes = self.sample(length)
        self.env_steps += length * num_envs
        sampled = time.perf_counter()
        learned = self._learn(fragment)
        self.seconds["sample"] += sampled - started
        self.seconds["learn"] += time.perf_counter() - sampled

        means = fragment["rewards"].mean((0, 1), dtype=np.float64).tolist()
        rewards = zip(self.env_runner.module.rewards.by_name, means, strict=True)
        self._rows.append(learned | {f"reward/{name}": mean for name, mean in rewards})
        self._rows += ({f"episode/{k}": v for k, v in episode.metrics.items()} for episode in episodes)

    def take_metrics(self) -> dict[str, float]:
        """Means since the last call, and totals of updates and time."""
        seconds = self.seconds["sample"] + self.seconds["learn"]
        metrics = mean_by_name(self._rows) | {f"perf/{stage}_s": s for stage, s in self.seconds.items()}
        metrics["perf/updates"] = self.updates
        if seconds > self._logged_seconds:
            metrics["perf/env_steps_per_s"] = (self.env_steps - self._logged_steps) / (seconds - self._logged_seconds)
        self._rows, self._logged_steps, self._logged_seconds = [], self.env_steps, seconds
        return metrics

    def sample(self, length: int) -> Rollout:
        request = {"env_steps": self.env_steps, "length": length}
        if not self.config.num_env_runners:
            return self.env_runner.sample(**request)
        # Weights go with the request, since RLlib drops a separate sync that finds another in flight.
        request["state"] = ray.put(self.env_runner.get_state())
        rollouts: dict[int, Rollout] = {}
        deadline = None
        while missing := [i for i in range(1, self.config.num_env_runners + 1) if i not in rollouts]:
            if deadline and time.monotonic() > deadline:
                raise TransientError(f"env runners {missing} did not come back")
            self.restore_env_runners(self.env_runner_group)
            for index, result in self.env_runner_group.foreach_env_runner(
                "sample_or_fault", kwargs=request, local_env_runner=False, remote_worker_ids=missing
            ):
                if isinstance(result, Exception):
                    raise result
                rollouts[index] = result
            deadline = deadline or time.monotonic() + _RUNNER_RESTART_TIMEOUT_S
        ordered = [rollouts[index] for index in sorted(rollouts)]
        fragment = join_columns(lambda arrays: np.concatenate(arrays, 1), [r.fragment for r in ordered])
        return Rollout(fragment, [episode for rollout in ordered for episode in rollout.episodes])

    def _learn(self, fragment: Columns) -> dict[str, float]:
        if self.learner_group.is_local:
            data: dict[str, Any] = {"batch": fragment}
        else:
            share = self.config.num_envs // self.config.num_shards
            starts = range(0, self.config.num_envs, share)
            data = {"batches": [map_columns(lambda x, i=i: x[:, i : i + share], fragment) for i in starts]}  # type: ignore[misc]
        results = self.learner_group.update(**data, env_steps=self.env_steps, return_state=not self.shares_module)
        self.env_runner.set_state(results[0].pop("state", {}))
        self.updates = results[0]["updates"]
        return mean_by_name(result["metrics"] for result in results)

    def call_learners(self, function: Any) -> list[Any]:
        results = [result.get() for result in self.learner_group.foreach_learner(function)]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def _fetch_weights(self) -> None:
        if not self.shares_module:
            self.env_runner.set_state(self.call_learners(lambda learner: learner.runner_state())[0])

    def get_weights(self, policies: Any = None) -> dict[str, Any]:
        """Every network and statistic, critics included, as tensors on the CPU."""
        return self.call_learners(lambda learner: learner.weights())[0]

    def set_weights(self, weights: dict[str, Any]) -> None:
        """Replaces the weights that are named, and keeps the others."""
        self.call_learners(lambda learner: learner.agent.load_state_dict(learner.weights() | weights))
        self._fetch_weights()

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        learners = self.call_learners(lambda learner: learner.get_state())
        return {"env_steps": self.env_steps, "seconds": dict(self.seconds), "learners": learners}

    def set_state(self, state: dict[str, Any]) -> None:
        self.env_steps, self.seconds = state["env_steps"], defaultdict(float, state["seconds"])
        shards = state["learners"]
        if self.learner_group.is_local:
            self.call_learners(lambda learner: learner.set_state(shards[0]))
        else:
            references = [ray.put(shard) for shard in shards]
            self.call_learners(lambda learner: learner.set_state(ray.get(references[learner.rank])))
        self.updates = shards[0]["updates"]
        self._fetch_weights()
        self.take_metrics()
