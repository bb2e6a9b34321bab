"""Runs our connectors inside RLlib's own EnvRunner, on its episode objects."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns as StockColumns

from rl_service.core.columns import join_columns, map_columns, select
from rl_service.core.death import Goal, is_success, success_at
from rl_service.core.fragment import Steps
from rl_service.envs.faults import Watch
from rl_service.envs.info import info_rows
from rl_service.errors import InputError
from rl_service.networks.inputs import Tensors
from rl_service.rewards.mixer import extend_sums
from rl_service.rollout.carry import Carry
from rl_service.rollout.connectors import RememberEpisode, ScoreRewards

INFO_KEY = "rl_service"


class StepRecord(NamedTuple):
    """Left in a step's info. The episode's own rewards stay as they are, and so RLlib reports true returns."""

    step: int
    rewards: np.ndarray
    """One raw value for each reward."""
    discounted_sums: np.ndarray
    states: dict[str, np.ndarray]
    info: dict[str, np.ndarray]
    died: bool
    terminated: bool


@dataclass
class _Ongoing:
    carry: Carry
    memories: dict[str, Any]
    best_reward: float = -np.inf


class RunRewards(ConnectorV2):
    def __init__(self, added_width: int) -> None:
        super().__init__()
        self.added_width = added_width
        self.remember, self.score = RememberEpisode(), ScoreRewards()
        # By the env's index. They are kept out of `get_state`, where a broadcast would overwrite them.
        self.ongoing: dict[int, _Ongoing] = {}
        self.sums: dict[int, np.ndarray] = {}

    def recompute_output_observation_space(self, observations: Any, actions: Any) -> Any:
        if not self.added_width:
            return observations
        return gym.spaces.Box(-np.inf, np.inf, (observations.shape[0] + self.added_width,), np.float32)

    @torch.no_grad()
    def __call__(self, *, rl_module: Any, batch: Any, episodes: list[Any], metrics: Any = None, **kwargs: Any) -> Any:
        if StockColumns.OBS in batch:
            raise InputError("an earlier connector put observations in the batch, where rewards cannot see them")
        if starting := {env: episode for env, episode in enumerate(episodes) if episode.t == 0}:
            start: Any = {"frames": _frames(rl_module, starting), "generator": torch.default_generator}
            carries = self._write_back(starting, self.remember(rl_module=rl_module, batch=start)["carry"])
            self.ongoing |= {env: _Ongoing(carry, rl_module.rewards.new_memories(1)) for env, carry in carries.items()}
        if stepping := {env: episode for env, episode in enumerate(episodes) if episode.t > 0}:
            for env, carry in self._write_back(stepping, self._step(rl_module, stepping, metrics)).items():
                self.ongoing[env].carry = carry
        return batch

    def _step(self, module: Any, episodes: dict[int, Any], metrics: Any) -> Carry:
        before = join_columns(torch.stack, [self.ongoing[env].carry for env in episodes])
        died = torch.tensor(
            [self._has_died(env, episode, module.rewards.spaces.goal) for env, episode in episodes.items()]
        )
        sight: Any = {"frames": _frames(module, episodes), "carry": before, "died": died}
        after = self.remember(rl_module=module, batch=sight)["carry"]
        actions = torch.from_numpy(np.array([episode.get_actions(-1) for episode in episodes.values()]))
        actions = actions.float() if actions.is_floating_point() else actions.long()
        task_reward = torch.tensor([float(episode.get_rewards(-1)) for episode in episodes.values()])
        info = info_rows(module.rewards.info_keys, [episode.get_infos(-1) for episode in episodes.values()])
        steps = Steps(before.obs, actions, after.obs, task_reward, died, before.states, _tensors(info))
        if module.rewards.recalling:
            recalled = [self._recall(module, *pair, select(steps, [i])) for i, pair in enumerate(episodes.items())]
            steps.states = steps.states | join_columns(torch.cat, recalled)
        stretch: Any = {"steps": steps}
        rewards = self.score(rl_module=module, batch=stretch)["rewards"].numpy()
        for i, (env, episode) in enumerate(episodes.items()):
            self.sums[env] = extend_sums(self.sums.get(env, 0.0), module.rewards.mixer.multiplied(rewards[i]))
            states = {name: state[i].numpy() for name, state in steps.states.items()}
            facts = (states, select(info, i), bool(died[i]), episode.is_terminated)
            episode.get_infos(-1)[INFO_KEY] = StepRecord(episode.t, rewards[i], self.sums[env], *facts)
        for name, mean in zip(module.rewards.by_name, rewards.mean(0).tolist(), strict=True):
            if metrics is not None:
                metrics.log_value(("reward", name), mean, reduce="mean", window=1000)
        return after

    def _recall(self, module: Any, env: int, episode: Any, step: Steps[torch.Tensor]) -> Tensors:
        return module.rewards.recall(self.ongoing[env].memories, step, torch.tensor([[episode.t == 1]]))

    def _has_died(self, env: int, episode: Any, goal: Goal | None) -> bool:
        ongoing, reward, info = self.ongoing[env], float(episode.get_rewards(-1)), episode.get_infos(-1)
        failed = episode.is_terminated and not is_success(
            success_at(goal, True, reward) | Watch({}, 1).metrics(0, info), reward, ongoing.best_reward
        )
        ongoing.best_reward = max(ongoing.best_reward, reward)
        return bool(failed or info.get("died"))

    def _write_back(self, episodes: dict[int, Any], carry: Carry) -> dict[int, Carry]:
        if self.added_width:
            extended = torch.cat([part.float() for part in carry.obs.values()], 1).numpy()
            for episode, observation in zip(episodes.values(), extended, strict=True):
                episode.set_observations(new_data=observation, at_indices=-1)
                episode.observation_space = self.observation_space
        return {env: select(carry, i) for i, env in enumerate(episodes)}


def _frames(module: Any, episodes: dict[int, Any]) -> Tensors:
    return _tensors(module.rewards.spaces.stack([episode.get_observations(-1) for episode in episodes.values()]))


def _tensors(arrays: Any) -> Any:
    return map_columns(torch.from_numpy, arrays)
