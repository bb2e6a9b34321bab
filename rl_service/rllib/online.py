"""The online training step. Each run has its own env and weights, and steps are counted per run."""

import math
import pkgutil
import time
from collections import defaultdict
from typing import Any, NoReturn

import numpy as np
import torch
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from rl_service.algorithms.online.method import Steps
from rl_service.core.entries import MASK
from rl_service.envs.batch import make_batch
from rl_service.envs.make import make_env
from rl_service.errors import InputError
from rl_service.rllib.algorithm import ServiceAlgorithm
from rl_service.rllib.config import ArrayConfig
from rl_service.rllib.episodes import needs_episodes
from rl_service.rollout.process import prepare_process
from rl_service.seeding import derive_seed

_MOST_TRACE_POINTS = 4000


def mean_and_error(values: np.ndarray) -> tuple[Any, Any]:
    """Over runs. One run has no standard error."""
    return values.mean(0), values.std(0, ddof=1) / math.sqrt(len(values)) if len(values) > 1 else 0 * values[0]


class OnlineAlgorithm(ServiceAlgorithm):
    """Acts and learns in the trial's main process: an update takes less time than a call to a Learner would."""

    steps_per_round = 10

    @classmethod
    def get_default_config(cls) -> OnlineConfig:
        return OnlineConfig()

    def setup(self, config: Any) -> None:
        prepare_process(config.files.value, derive_seed(config.trial_seed, "main"), config.num_cpus_for_main_process)
        self.callbacks = [cls() for cls in force_list(config.callbacks_class)]
        self.settings = config.settings
        runs = self.settings.num_runs
        self.envs = make_batch(config.env_settings, runs, config.env_spaces)
        self.random = np.random.default_rng(derive_seed(config.trial_seed, "actions"))
        with make_env(config.env_settings) as env:
            method_class = pkgutil.resolve_name(f"rl_service.algorithms.online.{self.settings.method_class()}")
            self.method = method_class(self.settings, env, self.random)
        self.env_steps = self._logged_steps = 0
        self.seconds: dict[str, float] = defaultdict(float)
        self._logged_seconds = 0.0
        # For each run, over the episodes that it has finished and over the rounds that it has learned in.
        self.totals = {name: np.zeros(runs) for name in ("episodes", "length", "task_return", "rounds", "value_error")}
        self.trace: list[np.ndarray] = []
        self._start_episodes()
        self.set_up_without_runners()
        self.tell("on_algorithm_init")

    def _start_episodes(self) -> None:
        obs = self.envs.reset(derive_seed(self.config.trial_seed, "envs", self.env_steps))
        self.mask = obs.pop(MASK, None)
        [self.states] = obs.values()
        self.returns, self.started = np.zeros(len(self.states)), np.full(len(self.states), self.env_steps)
        self._record_trace()

    def share_done(self, env_steps: int = 0, episodes: int = 0) -> float:
        if env_steps:
            return self.env_steps / env_steps
        return float(np.minimum(self.totals["episodes"], episodes).mean() / episodes)

    def training_step(self, env_steps: int = 0, episodes: int = 0) -> None:
        started = time.perf_counter()
        totals, nobody = self.totals, np.zeros(len(self.states), bool)
        learning = totals["episodes"] < (episodes or np.inf)
        step_sizes = self.settings.lr * learning
        for _ in range(min(self.steps_per_round, env_steps - self.env_steps if env_steps else self.steps_per_round)):
            states, actions = self.states, self.method.act(self.states, self.mask)
            next_obs, rewards, _, ending, _ = self.envs.step(actions)
            self.mask = next_mask = next_obs.pop(MASK, None)
            [next_states], rewards = next_obs.values(), np.asarray(rewards, np.float64)
            self.env_steps += 1
            self.returns += rewards
            self.states, terminated, ended = next_states, nobody, nobody
            if ending:
                self.states, terminated, ended = next_states.copy(), nobody.copy(), nobody.copy()
                if next_mask is not None:
                    self.mask = next_mask.copy()
                    self.mask[ending.envs] = ending.first_obs.pop(MASK)
                [self.states[ending.envs]] = ending.first_obs.values()
                terminated[ending.envs], ended[ending.envs] = ending.terminated, True
            self.method.learn(Steps(states, actions, rewards, next_states, terminated, ended, next_mask), step_sizes)
            if ending:
                self._count_episodes(ending.envs, ending.envs[learning[ending.envs]])
                learning = totals["episodes"] < (episodes or np.inf)
                step_sizes = self.settings.lr * learning
        if "value_error" in (figures := self.method.figures()):
            totals["rounds"] += 1
            totals["value_error"] += figures["value_error"]
        self._record_trace()
        self.seconds["learn"] += time.perf_counter() - started

    def _count_episodes(self, ended: np.ndarray, counted: np.ndarray) -> None:
        self.totals["episodes"][counted] += 1
        self.totals["length"][counted] += self.env_steps - self.started[counted]
        self.totals["task_return"][counted] += self.returns[counted]
        self.returns[ended], self.started[ended] = 0, self.env_steps

    def _record_trace(self) -> None:
        weights = self.method.traced_weights()
        spacing = self.trace[1][0, 0] - self.trace[0][0, 0] if len(self.trace) > 1 else 1
        if weights is not None and (not self.trace or self.env_steps >= self.trace[-1][0, 0] + spacing):
            self.trace.append(np.stack([np.full(weights.shape[1], self.env_steps), *mean_and_error(weights)]))
            self.trace = self.trace[::2] if len(self.trace) > _MOST_TRACE_POINTS else self.trace

    def step(self) -> dict[str, float]:
        self.training_step()
        return self.take_metrics() | {NUM_ENV_STEPS_SAMPLED_LIFETIME: self.env_steps}

    def evaluate(self, parallel_train_future: Any = None) -> NoReturn:
        raise InputError(f"{self.settings.name} has many runs and no one policy to evaluate")

    def take_metrics(self) -> dict[str, float]:
        """Means over runs, each with its standard error."""
        if not np.isfinite(self.method.weights).all():
            raise FloatingPointError(f"the weights overflowed by step {self.env_steps}")
        totals, episodes = self.totals, self.totals["episodes"]
        by_run = {f"runs/{name}": values for name, values in self.method.figures().items()}
        if totals["rounds"].all():
            by_run["runs/mean_value_error"] = totals["value_error"] / totals["rounds"]
        if episodes.all():
            by_run |= {f"episode/{name}": totals[name] / episodes for name in ("length", "task_return")}
        metrics = {
            "runs/episodes": episodes.mean(),
            "perf/updates": self.env_steps,
            "perf/learn_s": self.seconds["learn"],
        }
        if (weights := self.method.traced_weights()) is not None:
            metrics |= {f"weights/w{i}": mean for i, mean in enumerate(weights.mean(0), 1)}
            metrics["weights/range"] = np.ptp(weights, axis=0).max()
        for name, values in by_run.items():
            metrics[name], metrics[f"{name}_stderr"] = mean_and_error(values)
        if (seconds := self.seconds["learn"] - self._logged_seconds) > 0:
            metrics["perf/env_steps_per_s"] = (self.env_steps - self._logged_steps) / seconds
        self._logged_steps, self._logged_seconds = self.env_steps, self.seconds["learn"]
        return {name: float(value) for name, value in metrics.items()}

    def arrays(self) -> dict[str, dict[str, Any]]:
        if not self.trace:
            return {}
        steps, means, errors = np.stack(self.trace, 1)
        labels = [f"w{i + 1}" for i in range(means.shape[1])]
        lines = {"kind": "lines", "x": steps[:, 0], "y": means, "error": errors, "labels": labels}
        return {"weights": lines | {"x_label": "steps", "y_label": "weight"}}

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        arrays = self.totals | {"weights": self.method.weights, "trace": np.array(self.trace)}
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        counters = {"env_steps": self.env_steps, "seconds": dict(self.seconds)}
        return super().get_state() | tensors | counters | {"generator": self.random.bit_generator.state}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.totals = {name: state[name].numpy().copy() for name in self.totals}
        self.method.weights[:] = state["weights"].numpy()
        self.trace = list(state["trace"].numpy())
        self.env_steps, self.seconds = state["env_steps"], defaultdict(float, state["seconds"])
        self.random.bit_generator.state = state["generator"]
        self._start_episodes()
        self.take_metrics()

    def cleanup(self) -> None:
        self.envs.close()


class OnlineConfig(ArrayConfig):
    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or OnlineAlgorithm)

    def validate(self) -> None:
        super().validate()
        unused = {
            "env_to_module_connector and episode callbacks": needs_episodes(self),
            "rewards": set(self.rewards) != {"task"},
            "num_env_runners and num_learners": self.num_env_runners or self.num_learners,
            "evaluation_interval": self.evaluation_interval,
            "min_time_s_per_iteration": self.min_time_s_per_iteration,
            "min_sample_timesteps_per_iteration": self.min_sample_timesteps_per_iteration,
        }
        for names in filter(unused.get, unused):
            raise InputError(f"{names} would have no effect on {self.name}, which learns online in one process")
