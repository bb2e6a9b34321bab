"""The RLlib Algorithm that all our algorithms share. A round samples one fragment, and hands it to the Learners."""

import functools
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import numpy as np
import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_ENV_TO_MODULE_CONNECTOR, DEFAULT_MODULE_ID
from ray.rllib.utils.checkpoints import Checkpointable
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, LEARNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from rl_service.algorithms.learner import ArrayLearner, Learned
from rl_service.core.columns import select
from rl_service.core.fragment import Fragment
from rl_service.networks.inputs import Tensors
from rl_service.ray_internals import AlgorithmHooks, WithoutLogFolder
from rl_service.rllib.sampler import Sampler
from rl_service.rollout.collector import Rollout
from rl_service.rollout.coverage import Coverage
from rl_service.rollout.evaluation import evaluate, num_evaluation_envs, with_time_limit
from rl_service.rollout.process import prepare_process
from rl_service.rollout.tally import mean_by_name, summarize_episodes
from rl_service.seeding import derive_seed


class ServiceAlgorithm(WithoutLogFolder, AlgorithmHooks, Algorithm):
    """Its checkpoints hold the same state as a trial's folder does: everything but the envs."""

    def tell(self, event: str, **arguments: Any) -> None:
        arguments |= {"algorithm": self, "metrics_logger": self.metrics}
        make_callback(event, self.callbacks, getattr(self.config, f"callbacks_{event}"), kwargs=arguments)

    def get_checkpointable_components(self) -> list[Any]:
        return []

    def restore_from_path(self, path: Any, **kwargs: Any) -> None:
        Checkpointable.restore_from_path(self, path, **kwargs)

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        return {"training_iteration": self.iteration}

    def set_state(self, state: dict[str, Any]) -> None:
        self.set_iteration(state.get("training_iteration", 0))


class ArrayAlgorithm(ServiceAlgorithm):
    @classmethod
    def get_default_config(cls) -> Any:
        from rl_service.rllib.config import ArrayConfig

        return ArrayConfig()

    def setup(self, config: Any) -> None:
        prepare_process(config.files.value, derive_seed(config.trial_seed, "main"), config.num_cpus_for_main_process)
        super().setup(config)

    def finish_setup(self) -> None:
        config = self.config
        self.resources, self.sampler = config.trial_resources, Sampler(self)
        self.env_steps = self.updates = 0
        self.length: int = config.settings.fragment_length(self.resources.num_envs)
        self.needs_whole_fragments: bool = config.learner_class.needs_whole_fragments
        self.seconds: dict[str, float] = defaultdict(float)
        self._logged_steps, self._logged_seconds = 0, 0.0
        self._ahead: Rollout | None = None
        self._rounds: list[dict[str, float]] = []
        self._episodes: list[dict[str, float]] = []
        self._recent: deque[dict[str, float]] = deque(maxlen=config.metrics_num_episodes_for_smoothing)
        self.coverage: Coverage | None = Coverage(self.env_runner.module.spaces, self.resources.num_envs)
        # In one process and on one device, the runner acts with the Learner's own weights, uncopied.
        self.shares_module = self.learner_group.is_local and not config.num_gpus_per_learner
        if self.shares_module:
            [self.env_runner.module] = self.call_learners(lambda learner: learner.agent)
        self._fetch_weights()

    @property
    def steps_per_round(self) -> int:
        return int(self.length * self.resources.num_envs)

    def step(self) -> dict[str, Any]:
        """RLlib's results, with our metrics beside them."""
        steps_before = self.env_steps
        result: dict[str, Any] = super().step()
        self._recent += self._episodes
        lifetime = {NUM_ENV_STEPS_SAMPLED_LIFETIME: self.env_steps}
        counts = {"num_episodes": len(self._episodes), "num_env_steps_sampled": self.env_steps - steps_before}
        result[ENV_RUNNER_RESULTS] = (
            result.get(ENV_RUNNER_RESULTS, {}) | _in_rllibs_names(self._recent) | counts | lifetime
        )
        metrics = self.take_metrics()
        result[LEARNER_RESULTS] = {DEFAULT_MODULE_ID: {k: v for k, v in metrics.items() if k.startswith("loss/")}}
        return result | lifetime | metrics

    def evaluate(self, parallel_train_future: Any = None) -> dict[str, Any]:
        config, overridden, runner = self.config, self.evaluation_config, self.env_runner
        self.tell("on_evaluate_start")
        explore = (config.evaluation_config or {}).get("explore", False)
        count, logger = config.evaluation_duration, MetricsLogger(root=True)
        settings = with_time_limit(overridden.env_settings, runner.module.spaces)
        with closing(runner.make_envs(settings, num_evaluation_envs(count), explore, logger)) as envs:
            seed = derive_seed(config.trial_seed, "evaluation", self.env_steps)
            played = evaluate(runner.module, envs, count, seed, explore, self.env_steps)
        counts = {"num_episodes": count, "num_env_steps_sampled": int(sum(e["length"] for e in played.episodes))}
        result = {ENV_RUNNER_RESULTS: logger.compile() | _in_rllibs_names(played.episodes) | counts} | played.metrics
        self.tell("on_evaluate_end", evaluation_metrics=result)
        return result

    def share_done(self, env_steps: int) -> float:
        return self.env_steps / env_steps

    def training_step(self, env_steps: int | None = None) -> None:
        """One round. It ends early at `env_steps`, unless the Learner needs batches of one size."""
        started = time.perf_counter()
        (fragment, episodes), self._ahead = self._ahead or self.sample(self._next_length(env_steps)), None
        if self.coverage:
            self.coverage.add(fragment, self.env_steps)
        self.env_steps += fragment.ended.size
        sampled = time.perf_counter()
        if self.resources.sample_while_learning and self.env_steps < (env_steps or math.inf):
            learn = functools.partial(self._learn, fragment)
            self._ahead, learned = self.sampler.sample_during(learn, self._next_length(env_steps), self.env_steps)
        else:
            learned = self._learn(fragment)
        self.seconds["sample"] += sampled - started
        self.seconds["learn"] += time.perf_counter() - sampled
        means = fragment.rewards.mean((0, 1), dtype=np.float64).tolist()
        rewards = zip(self.env_runner.module.rewards.by_name, means, strict=True)
        self._rounds.append(learned | {f"reward/{name}": mean for name, mean in rewards})
        self._episodes += (episode.metrics for episode in episodes)
        if self.config.min_sample_timesteps_per_iteration:
            key = (ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME)
            self.metrics.log_value(key, fragment.ended.size, reduce="lifetime_sum")

    def _next_length(self, budget: int | None) -> int:
        if budget is None or self.needs_whole_fragments:
            return self.length
        return min(self.length, math.ceil((budget - self.env_steps) / self.resources.num_envs))

    def take_metrics(self) -> dict[str, float]:
        """Means since the last call, and totals of updates and time."""
        seconds = self.seconds["sample"] + self.seconds["learn"]
        metrics = mean_by_name(self._rounds) | summarize_episodes("episode", self._episodes)
        metrics |= self.coverage.take_metrics() if self.coverage else {}
        metrics |= {f"perf/{stage}_s": s for stage, s in self.seconds.items()} | {"perf/updates": self.updates}
        if seconds > self._logged_seconds:
            metrics["perf/env_steps_per_s"] = (self.env_steps - self._logged_steps) / (seconds - self._logged_seconds)
        self._rounds, self._episodes, self._logged_steps, self._logged_seconds = [], [], self.env_steps, seconds
        return metrics

    def sample(self, length: int) -> Rollout:
        return self.sampler.sample(length, self.env_steps)

    def _learn(self, fragment: Fragment[np.ndarray]) -> dict[str, float]:
        data: dict[str, Any] = {"batch": fragment}
        if not self.learner_group.is_local:
            share = self.resources.num_envs // self.resources.num_shards
            data = {
                "batches": [select(fragment, np.s_[:, i : i + share]) for i in range(0, self.resources.num_envs, share)]
            }
        results: list[Learned]
        results = self.learner_group.update(**data, env_steps=self.env_steps, return_state=not self.shares_module)
        self.env_runner.set_state(results[0]["state"])
        self.updates = results[0]["updates"]
        return mean_by_name(result["metrics"] for result in results)

    def call_learners[T](self, function: Callable[[ArrayLearner[Any, Any, Any]], T]) -> list[T]:
        results = [result.get() for result in self.learner_group.foreach_learner(function)]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def _fetch_weights(self) -> None:
        if not self.shares_module:
            self.env_runner.set_state(self.call_learners(lambda learner: learner.runner_state())[0])

    def get_weights(self, policies: Any = None) -> Tensors:
        """Every network and statistic, critics included, as tensors on the CPU."""
        return self.call_learners(lambda learner: learner.weights())[0]

    def set_weights(self, weights: Tensors) -> None:
        """Replaces the weights that are named, and keeps the others."""
        self.call_learners(lambda learner: learner.agent.load_state_dict(learner.weights() | weights))
        self._fetch_weights()

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        state = super().get_state() | {"env_steps": self.env_steps, "seconds": dict(self.seconds)}
        state |= {COMPONENT_ENV_TO_MODULE_CONNECTOR: self.env_runner.connector_state}
        state["coverage"] = self.coverage and self.coverage.get_state()
        return state | {"learners": self.call_learners(lambda learner: learner.get_state())}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.env_steps, self.seconds = state["env_steps"], defaultdict(float, state["seconds"])
        if self.coverage and state.get("coverage"):
            self.coverage.set_state(state["coverage"])
        else:
            # A checkpoint of format 1 does not say what was seen before it.
            self.coverage = None
        shards, self._ahead = state["learners"], None
        if self.learner_group.is_local:
            self.call_learners(lambda learner: learner.set_state(shards[0]))
        else:
            references = [ray.put(shard) for shard in shards]
            self.call_learners(lambda learner: learner.set_state(ray.get(references[learner.rank])))
        self.updates = shards[0]["updates"]
        self.env_runner.set_state(state)
        self._fetch_weights()
        self.take_metrics()


def _in_rllibs_names(episodes: Iterable[dict[str, float]]) -> dict[str, float]:
    """Always present, since Tune stops a sweep whose metric is missing. The return is the env's own."""
    table = np.array([(episode["task_return"], episode["length"]) for episode in episodes] or [(math.nan,) * 2])
    columns = dict(zip(("episode_return", "episode_len"), table.T, strict=True))
    return {f"{name}_{how}": float(getattr(x, how)()) for name, x in columns.items() for how in ("mean", "min", "max")}
