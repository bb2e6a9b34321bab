"""The RLlib EnvRunner, which returns fragments of arrays rather than episode objects."""

import traceback
from typing import Any, NamedTuple

import ray
from ray.rllib.core import COMPONENT_ENV_TO_MODULE_CONNECTOR, COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable

from rl_service.envs.batch import make_batch
from rl_service.envs.settings import EnvSettings
from rl_service.envs.step import EnvBatch
from rl_service.errors import TransientError
from rl_service.rllib.episodes import EpisodeBatch, needs_episodes
from rl_service.rollout.agent import Agent
from rl_service.rollout.collector import Collector, Rollout
from rl_service.rollout.process import prepare_process
from rl_service.seeding import derive_seed


class Report(NamedTuple):
    rollout: Rollout
    metrics: Any
    """What a user's callbacks logged, or None."""
    connector_state: dict[str, Any]


class ArrayEnvRunner(EnvRunner, Checkpointable):
    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        if self.worker_index:
            seed = derive_seed(config.trial_seed, "runner", self.worker_index)
            prepare_process(config.files.value, seed, config.num_cpus_per_env_runner)
        self.module: Agent[Any] = config.rl_module_spec.build()
        self.collector: Collector | None = None
        self.connector_state: dict[str, Any] = {}

    def make_envs(self, settings: EnvSettings, num_envs: int, explore: bool, metrics: Any) -> EnvBatch:
        if not needs_episodes(self.config):
            return make_batch(settings, num_envs, self.module.spaces)
        envs = EpisodeBatch(self, settings, num_envs, explore, metrics)
        envs.connectors.set_state(self.connector_state)
        return envs

    def sample(self, *, env_steps: int, length: int, state: dict[str, Any] | None = None) -> Report:
        config = self.config
        self.set_state(state or {})
        if self.collector is None:
            envs = self.make_envs(config.env_settings, config.num_envs_per_env_runner, True, self.metrics)
            # The step count is in the seed, so that a resumed trial does not replay its first episodes.
            self.collector = Collector(self.module, envs, derive_seed(config.trial_seed, self.worker_index, env_steps))
        rollout = self.collector.collect(length, explore=True, env_steps=env_steps)
        if not isinstance(envs := self.collector.envs, EpisodeBatch):
            return Report(rollout, None, {})
        envs.end_sample()
        self.connector_state = envs.connectors.get_state()
        return Report(rollout, self.metrics.reduce(), self.connector_state)

    def sample_or_fault(self, **kwargs: Any) -> tuple[int, Report | Exception]:
        """RLlib would answer an exception by restarting the runner, so that a bug looks like a hang."""
        try:
            return self.worker_index, self.sample(**kwargs)
        except Exception as error:
            kind = TransientError if isinstance(error, TransientError) else RuntimeError
            fault = kind(f"in env runner {self.worker_index}: {type(error).__name__}: {error}")
            fault.add_note(traceback.format_exc())
            return self.worker_index, fault

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        state = {COMPONENT_RL_MODULE: {DEFAULT_MODULE_ID: self.module.get_state(inference_only=True)}}
        return state | ({COMPONENT_ENV_TO_MODULE_CONNECTOR: self.connector_state} if self.connector_state else {})

    def set_state(self, state: dict[str, Any]) -> None:
        if COMPONENT_RL_MODULE in state:
            modules = state[COMPONENT_RL_MODULE]
            # RLlib's own sync, at set-up, sends a reference.
            modules = ray.get(modules) if isinstance(modules, ray.ObjectRef) else modules
            self.module.set_state(modules[DEFAULT_MODULE_ID])
        if connector_state := state.get(COMPONENT_ENV_TO_MODULE_CONNECTOR):
            self.connector_state = connector_state
            if self.collector and isinstance(self.collector.envs, EpisodeBatch):
                self.collector.envs.connectors.set_state(connector_state)

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config, "worker_index": self.worker_index}

    def get_spaces(self) -> dict[str, Any]:
        spaces = (self.module.observation_space, self.module.action_space)
        return {INPUT_ENV_SPACES: spaces, DEFAULT_MODULE_ID: spaces}

    def assert_healthy(self) -> None:
        assert self.module is not None

    def stop(self) -> None:
        if self.collector:
            self.collector.envs.close()
            self.collector = None
