"""Runs our connectors inside RLlib's own EnvRunner, on its episode objects."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns as StockColumns

from rl_service.errors import InputError
from rl_service.rewards.mixer import SCALE_DISCOUNT
from rl_service.rewards.reward_set import Columns
from rl_service.rollout.columns import join_columns, map_columns
from rl_service.rollout.connectors import RememberEpisode, ScoreRewards

INFO_KEY = "rl_service"


class StepRecord(NamedTuple):
    """Left in a step's info. The episode's own rewards stay as they are, and so RLlib reports true returns."""

    step: int
    rewards: np.ndarray
    """One raw value for each reward."""
    discounted_sums: np.ndarray
    states: dict[str, np.ndarray]
    died: bool
    terminated: bool


class RunRewards(ConnectorV2):
    def __init__(self, added_width: int) -> None:
        super().__init__()
        self.added_width = added_width
        self.remember, self.score = RememberEpisode(), ScoreRewards()
        # By episode id. It is kept out of `get_state`, where a broadcast would overwrite it.
        self.carried: dict[str, Columns] = {}

    def recompute_output_observation_space(self, observations: Any, actions: Any) -> Any:
        if not self.added_width:
            return observations
        return gym.spaces.Box(-np.inf, np.inf, (observations.shape[0] + self.added_width,), np.float32)

    @torch.no_grad()
    def __call__(
        self, *, rl_module: Any, batch: Columns, episodes: list[Any], metrics: Any = None, **kwargs: Any
    ) -> Columns:
        if StockColumns.OBS in batch:
            raise InputError("an earlier connector put observations in the batch, where rewards cannot see them")
        carried: dict[str, Columns] = {}
        if starting := [episode for episode in episodes if episode.t == 0]:
            start = {"frames": _frames(rl_module, starting), "generator": torch.default_generator}
            sums = torch.zeros(len(starting), len(rl_module.rewards.by_name))
            carried |= self._write_back(starting, self.remember(rl_module=rl_module, batch=start) | {"sums": sums})
        if stepping := [episode for episode in episodes if episode.t > 0]:
            carried |= self._write_back(stepping, self._step(rl_module, stepping, metrics))
        self.carried = carried
        return batch

    def _step(self, module: Any, episodes: list[Any], metrics: Any) -> Columns:
        before = join_columns(torch.stack, [self.carried[episode.id_] for episode in episodes])
        died = [episode.is_terminated or bool(episode.get_infos(-1).get("died")) for episode in episodes]
        step = {"frames": _frames(module, episodes), "memory": before["memory"], "died": torch.tensor(died)}
        after = self.remember(rl_module=module, batch=step)
        steps = {"obs": before["obs"], "next_obs": after["obs"], "states": before["memory"], "died": step["died"]}
        steps["actions"] = torch.from_numpy(np.array([episode.get_actions(-1) for episode in episodes]))
        steps["actions"] = steps["actions"].float() if steps["actions"].is_floating_point() else steps["actions"].long()
        steps["task_reward"] = torch.tensor([float(episode.get_rewards(-1)) for episode in episodes])
        rewards = self.score(rl_module=module, batch=steps)["rewards"]
        sums = SCALE_DISCOUNT * before["sums"] + rewards
        for i, episode in enumerate(episodes):
            states = {name: state[i].numpy() for name, state in before["memory"].items()}
            record = StepRecord(episode.t, rewards[i].numpy(), sums[i].numpy(), states, died[i], episode.is_terminated)
            episode.get_infos(-1)[INFO_KEY] = record
        for name, mean in zip(module.rewards.by_name, rewards.mean(0).tolist(), strict=True):
            if metrics is not None:
                metrics.log_value(("reward", name), mean, reduce="mean", window=1000)
        return after | {"sums": sums}

    def _write_back(self, episodes: list[Any], columns: Columns) -> dict[str, Columns]:
        if self.added_width:
            extended = torch.cat([part.float() for part in columns["obs"].values()], 1).numpy()
            for episode, observation in zip(episodes, extended, strict=True):
                episode.set_observations(new_data=observation, at_indices=-1)
                episode.observation_space = self.observation_space
        return {episode.id_: map_columns(lambda x, i=i: x[i], columns) for i, episode in enumerate(episodes)}  # type: ignore[misc]


def _frames(module: Any, episodes: list[Any]) -> Columns:
    arrays = module.rewards.spaces.stack([episode.get_observations(-1) for episode in episodes])
    return map_columns(torch.from_numpy, arrays)
