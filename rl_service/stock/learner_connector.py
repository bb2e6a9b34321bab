"""Inside RLlib's own Learner: trains the reward models, and puts the mixed reward in the train batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns as StockColumns
from torch import Tensor

from rl_service.core.columns import join_columns, select, split_rows
from rl_service.core.fragment import Steps
from rl_service.learning.optimizer import FlatAdam
from rl_service.rewards.reward_set import RewardSet
from rl_service.stock.runner_connector import INFO_KEY

_MINIBATCH_SIZE = 256


@dataclass
class _StockSteps[A](Steps[A]):
    rewards: A
    discounted_sums: A
    terminated: A
    is_real: A
    """PPO repeats each episode's last step, for its value alone."""


class PayRewards(ConnectorV2):
    """Runs before RLlib's own pieces, so that advantages are computed from these rewards."""

    def __init__(self, gamma: float, uses_replay: bool) -> None:
        super().__init__()
        self.gamma, self.uses_replay = gamma, uses_replay
        self.optimizers: dict[str, FlatAdam] = {}

    def __call__(self, *, rl_module: Any, batch: Any, episodes: list[Any], metrics: Any = None, **kwargs: Any) -> Any:
        rewards = rl_module[DEFAULT_MODULE_ID].rewards
        steps = _gather(rewards, episodes)
        real = select(steps, steps.is_real)
        with torch.no_grad():
            rewards.mixer.take_in(real.rewards, real.discounted_sums)
            rewards.update_statistics(real)
            paid = (self._pay(rewards, steps) * steps.is_real).cpu().numpy()
        self._train(rewards, real, metrics)
        for episode, values in zip(episodes, np.split(paid, np.cumsum([len(e) for e in episodes])), strict=False):
            self.add_n_batch_items(batch, StockColumns.REWARDS, values, len(episode), episode)
        return batch

    def _pay(self, rewards: RewardSet, steps: _StockSteps[Tensor]) -> Tensor:
        raw = steps.rewards.clone()
        for column, (name, reward) in enumerate(rewards.by_name.items()):
            if self.uses_replay and reward.rescored:
                raw[:, column] = rewards.score_one(name, steps)
        return rewards.mixer.pay(raw, steps.terminated & steps.died, rewards.discount_left(self.gamma)).sum(1)

    @torch.enable_grad()
    def _train(self, rewards: RewardSet, steps: _StockSteps[Tensor], metrics: Any) -> None:
        self.optimizers = self.optimizers or {
            n: FlatAdam(r.parameters(), r.settings.lr) for n, r in rewards.trained.items()
        }
        order = torch.randperm(len(steps.died))
        for minibatch in split_rows(select(steps, order), _MINIBATCH_SIZE) if self.optimizers else ():
            for name, loss in rewards.losses(minibatch).items():
                optimizer = self.optimizers[name]
                optimizer.step(torch.autograd.grad(loss, optimizer.parameters, materialize_grads=True))
                if metrics is not None:
                    metrics.log_value(("loss", name), loss.item(), reduce="mean", window=100)


def _gather(rewards: RewardSet, episodes: list[Any]) -> _StockSteps[Tensor]:
    part = rewards.spaces.parts["obs"]
    # Leaves out what rewards added to the observation.
    observations = [
        np.asarray(episode.get_observations())[:, : part.shape[0]].astype(part.dtype) for episode in episodes
    ]
    by_episode = [[info[INFO_KEY] for info in episode.get_infos()[1:]] for episode in episodes]
    records = [record for episode in by_episode for record in episode]
    actions = np.concatenate([episode.get_actions() for episode in episodes])

    def column(name: str) -> Any:
        return join_columns(np.array, [getattr(record, name) for record in records])

    steps: Any = _StockSteps(
        obs={"obs": np.concatenate([each[:-1] for each in observations])},
        actions=actions.astype(np.float32 if actions.dtype.kind == "f" else np.int64),
        next_obs={"obs": np.concatenate([each[1:] for each in observations])},
        task_reward=np.concatenate([episode.get_rewards() for episode in episodes]).astype(np.float32),
        is_real=np.concatenate([np.diff([r.step for r in episode], prepend=-1) != 0 for episode in by_episode]),
        **{name: column(name) for name in ("died", "states", "info", "rewards", "discounted_sums", "terminated")},
    )
    return steps.map(lambda x: torch.from_numpy(x).to(rewards.mixer.weights.device))
