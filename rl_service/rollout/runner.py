"""The RLlib EnvRunner, which returns fragments of arrays rather than episode objects."""

import ctypes
import platform
import random
import traceback
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner

from rl_service import plugins
from rl_service.envs.batch import make_batch
from rl_service.errors import TransientError
from rl_service.rollout.collector import Collector, Rollout
from rl_service.seeding import derive_seed

# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, in bytes.
_MALLOC_OPTIONS = {-1: 256 * 2**20, -3: 32 * 2**20}


def prepare_process(files: plugins.Bundle, seed: int, num_cpus: float) -> None:
    """Readies any process of a trial: main, runner or Learner."""
    plugins.activate(files)
    torch.set_num_threads(max(1, int(num_cpus)))
    # Adam's moments for idle weights decay into denormal numbers, on which processors are very slow.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # It would hand each layer's activations back to the system, and fault their pages in again at every update.
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
    torch.manual_seed(seed)
    # For users' envs that draw from the global generators.
    random.seed(seed)
    np.random.seed(seed)


class ArrayEnvRunner(EnvRunner):
    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        if self.worker_index:
            seed = derive_seed(config.trial_seed, "runner", self.worker_index)
            prepare_process(config.files, seed, config.num_cpus_per_env_runner)
        self.module = config.rl_module_spec.build()
        self.collector: Collector | None = None

    def sample(self, *, env_steps: int, length: int, state: dict[str, Any] | None = None) -> Rollout:
        if state:
            self.set_state(state)
        if self.collector is None:
            self.collector = Collector(make_batch(self.config.env_settings, self.config.num_envs_per_env_runner))
            # The step count is in the seed, so that a resumed trial does not replay its first episodes.
            self.collector.reset(self.module, derive_seed(self.config.trial_seed, self.worker_index, env_steps))
        return self.collector.collect(self.module, length, explore=True, env_steps=env_steps)

    def sample_or_fault(self, **kwargs: Any) -> tuple[int, Rollout | Exception]:
        """RLlib would answer an exception by restarting the runner, so that a bug looks like a hang."""
        try:
            return self.worker_index, self.sample(**kwargs)
        except Exception as error:
            kind = TransientError if isinstance(error, TransientError) else RuntimeError
            fault = kind(f"in env runner {self.worker_index}: {type(error).__name__}: {error}")
            fault.add_note(traceback.format_exc())
            return self.worker_index, fault

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        return {COMPONENT_RL_MODULE: {DEFAULT_MODULE_ID: self.module.get_state(inference_only=True)}}

    def set_state(self, state: dict[str, Any]) -> None:
        if COMPONENT_RL_MODULE in state:
            modules = state[COMPONENT_RL_MODULE]
            # RLlib's own sync, at set-up, sends a reference.
            modules = ray.get(modules) if isinstance(modules, ray.ObjectRef) else modules
            self.module.set_state(modules[DEFAULT_MODULE_ID])

    def get_spaces(self) -> dict[str, Any]:
        spaces = (self.module.observation_space, self.module.action_space)
        return {INPUT_ENV_SPACES: spaces, DEFAULT_MODULE_ID: spaces}

    def assert_healthy(self) -> None:
        assert self.module is not None

    def stop(self) -> None:
        if self.collector:
            self.collector.envs.close()
            self.collector = None
