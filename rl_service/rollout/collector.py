"""Steps a batch of envs with a policy, and returns what happened as one fragment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from rl_service.envs.batch import Ending, EnvBatch
from rl_service.envs.spaces import Arrays
from rl_service.networks.inputs import Tensors
from rl_service.rewards.reward_set import Columns
from rl_service.rollout.columns import flat_tensors, join_columns, map_columns
from rl_service.rollout.connectors import RememberEpisode, ScoreRewards
from rl_service.seeding import derive_seed


class Episode(NamedTuple):
    env: int
    metrics: dict[str, float]


class Rollout(NamedTuple):
    fragment: Columns
    episodes: list[Episode]
    """Those that ended in this fragment, in order."""


def _tensors(arrays: Arrays) -> Tensors:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


class Collector:
    def __init__(self, envs: EnvBatch) -> None:
        self.envs = envs
        self.remember = RememberEpisode()
        self.score = ScoreRewards()
        self.generator = torch.Generator()

    @torch.inference_mode()
    def reset(self, module: Any, seed: int, first_states: Tensors | None = None) -> None:
        """`first_states` replaces, by reward, the states with which the first envs begin."""
        self.generator.manual_seed(derive_seed(seed, "policy"))
        self.returns = np.zeros(self.envs.num_envs)
        self.lengths = np.zeros(self.envs.num_envs, np.int32)
        started = self._start(module, self.envs.reset(derive_seed(seed, "envs")))
        self.memory, self.obs = started["memory"], started["obs"]
        for name, states in (first_states or {}).items():
            self.memory[name][: len(states)] = states
        self.obs |= module.rewards.observe(self.memory)

    @torch.inference_mode()
    def collect(
        self,
        module: Any,
        length: int,
        explore: bool,
        env_steps: int = 0,
        after_step: Callable[[Ending | None], bool] | None = None,
    ) -> Rollout:
        """Takes `length` steps in every env, or fewer if `after_step` returns true."""
        noise = module.noise((length, self.envs.num_envs), self.generator, explore, env_steps)
        decide, has_memory = module.decide, not module.memory.is_empty
        record = []
        endings: dict[int, Ending] = {}
        for t, step_noise in enumerate([None] * length if noise is None else noise.unbind()):
            obs, memory = self.obs, self.memory
            actions, for_env = decide(
                {"obs": obs} if step_noise is None else {"obs": obs, "noise": step_noise}
            ).values()
            frames, rewards, died, ending = self.envs.step(for_env.numpy())
            next_obs = self.obs = _tensors(frames)
            if has_memory:
                step = {"frames": next_obs, "memory": memory, "died": torch.from_numpy(died)}
                remembered = self.remember(rl_module=module, batch=step)
                self.memory = remembered["memory"]
                next_obs = self.obs = remembered["obs"]
            record.append((obs, memory, actions, rewards, died, next_obs))
            if ending is not None:
                endings[t] = ending
                self._restart(module, ending)
            if after_step and after_step(ending):
                break
        return self._assemble(module, record, endings)

    def _start(self, module: Any, frames: Arrays) -> Columns:
        return self.remember(rl_module=module, batch={"frames": _tensors(frames), "generator": self.generator})

    def _restart(self, module: Any, ending: Ending) -> None:
        started, envs = self._start(module, ending.first_obs), torch.from_numpy(ending.envs)
        self.obs = {name: x.index_copy(0, envs, started["obs"][name]) for name, x in self.obs.items()}
        self.memory = {name: x.index_copy(0, envs, started["memory"][name]) for name, x in self.memory.items()}

    def _assemble(self, module: Any, record: list[Any], endings: dict[int, Ending]) -> Rollout:
        obs, memories, actions, task_rewards, died, next_obs = zip(*record, strict=True)
        task_reward = np.array(task_rewards, np.float64).reshape(len(record), -1)
        states = {name: torch.stack([m[name] for m in memories]) for name in module.rewards.stateful}
        tensors = {
            "obs": join_columns(torch.stack, obs),
            "next_obs": join_columns(torch.stack, next_obs),
            "actions": torch.stack(actions),
            "states": states,
        }
        fragment = map_columns(torch.Tensor.numpy, tensors)
        terminated, ended = np.zeros((2, *task_reward.shape), bool)
        for t, ending in endings.items():
            ended[t, ending.envs] = True
            terminated[t, ending.envs] = ending.terminated
        fragment |= {"task_reward": task_reward.astype(np.float32), "died": np.array(died) | terminated}

        scored = self.score(rl_module=module, batch=flat_tensors(fragment))
        episode_step, episodes = self._count(task_reward, endings)
        fragment |= {
            "rewards": scored["rewards"].numpy().reshape(*task_reward.shape, -1),
            "terminated": terminated,
            "ended": ended,
            "episode_step": episode_step,
        }
        return Rollout(fragment, episodes)

    def _count(self, task_reward: np.ndarray, endings: dict[int, Ending]) -> tuple[np.ndarray, list[Episode]]:
        """Each row's step within its episode, and the figures of the episodes that ended."""
        times = np.arange(len(task_reward) + 1, dtype=np.int32)
        episode_step = self.lengths + times[:, None]
        starts = np.zeros(self.envs.num_envs, int)
        episodes = []
        for t, ending in endings.items():
            for env, metrics in zip(ending.envs.tolist(), ending.metrics, strict=True):
                task_return = float(self.returns[env] + task_reward[starts[env] : t + 1, env].sum())
                figures = {"task_return": task_return, "length": float(episode_step[t, env] + 1)}
                episodes.append(Episode(env, metrics | figures))
                self.returns[env], starts[env] = 0, t + 1
                episode_step[t + 1 :, env] = times[: len(times) - t - 1]
        self.returns += task_reward.sum(0, where=times[:-1, None] >= starts)
        self.lengths = episode_step[-1]
        return episode_step[:-1], episodes
