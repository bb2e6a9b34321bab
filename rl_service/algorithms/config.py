"""The AlgorithmConfig that all our algorithms share. Its settings are the spec's typed sections."""

import pkgutil
from typing import Any, ClassVar, Self

import gymnasium as gym
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rl_service import plugins
from rl_service.algorithms.algorithm import ArrayAlgorithm
from rl_service.algorithms.resources import Resources
from rl_service.algorithms.settings import AlgorithmSettings
from rl_service.envs.make import probe_spaces
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces
from rl_service.rollout.runner import ArrayEnvRunner


class ArrayConfig(AlgorithmConfig):
    module_class: ClassVar[type]
    default_learner_class: ClassVar[type]
    algorithm_class: ClassVar[type] = ArrayAlgorithm

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or self.algorithm_class)
        self.exploration_config: dict[str, Any] = {}
        self.env_runner_cls = ArrayEnvRunner
        # A slow env is not a dead one.
        self.sample_timeout_s = None
        self.delay_between_env_runner_restarts_s = 0.0
        self.log_sys_usage = False

    def describe_trial(
        self,
        env: EnvSettings,
        algorithm: AlgorithmSettings,
        rewards: dict[str, dict[str, Any]],
        resources: Resources,
        seed: int,
        files: plugins.Bundle,
    ) -> Self:
        plugins.activate(files)
        self.env_settings, self.settings, self.reward_sections = env, algorithm, rewards
        self.num_envs, self.num_shards = resources.num_envs, resources.num_shards
        # RLlib's own `seed` gives neighbouring workers overlapping streams, and slows torch down.
        self.trial_seed, self.files = seed, files
        self.env_spaces: Spaces = probe_spaces(env)
        for name, value in resources:
            setattr(self, name, value)
        return self

    def get_default_learner_class(self) -> type:
        return self.default_learner_class

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        parts = self.env_spaces.parts
        boxes: dict[str, gym.Space] = {
            name: gym.spaces.Box(p.low.min(), p.high.max(), p.stacked_shape) for name, p in parts.items()
        }
        return RLModuleSpec(
            module_class=self.module_class,
            observation_space=gym.spaces.Dict(boxes),
            action_space=self.env_spaces.actions,
            model_config={"settings": self.settings, "rewards": self.reward_sections, "spaces": self.env_spaces},
        )


def config_for(algorithm: AlgorithmSettings) -> ArrayConfig:
    return pkgutil.resolve_name(f"rl_service.algorithms.{algorithm.config_class}")()
