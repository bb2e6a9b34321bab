"""The ConnectorV2 pieces that run rewards in the rollout worker. They read and write batches of arrays."""

from typing import Any, NotRequired, TypedDict

import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from torch import Tensor

from rl_service.core.columns import join_columns, split_rows
from rl_service.core.fragment import Steps
from rl_service.networks.inputs import Tensors
from rl_service.rewards.reward_set import RewardSet
from rl_service.rollout.carry import Carry

# Bounds the memory that a reward's networks need for a long fragment of images.
_ROWS_SCORED_AT_ONCE = 1024


class Start(TypedDict):
    frames: Tensors
    generator: torch.Generator
    first_states: NotRequired[Tensors | None]


class Sight(TypedDict):
    frames: Tensors
    carry: Carry
    died: Tensor


class RememberEpisode(ConnectorV2):
    """Runs on every observation, and gives the `carry` that holds the policy's input."""

    def __call__(self, *, rl_module: Any, batch: Start | Sight, **kwargs: Any) -> dict[str, Carry]:
        if "carry" in batch:
            return {"carry": batch["carry"].see(rl_module.rewards, batch["frames"], batch["died"])}  # type: ignore[typeddict-item]
        return {"carry": Carry.begin(rl_module.rewards, **batch)}


class Stretch(TypedDict):
    steps: Steps[Tensor]
    """Consecutive steps of some envs, time by time."""
    first: Tensor
    """[time, env]: where episodes begin."""
    rewards: NotRequired[Tensor]


class RecallEpisodes(ConnectorV2):
    """Adds to the steps' `states` what rewards recall of their episodes. It serves one set of envs."""

    def __init__(self) -> None:
        super().__init__()
        self.memories: dict[str, Any] = {}

    def __call__(self, *, rl_module: Any, batch: Stretch, **kwargs: Any) -> Stretch:
        rewards: RewardSet = rl_module.rewards
        if rewards.recalling:
            steps, first = batch["steps"], batch["first"]
            self.memories = self.memories or rewards.new_memories(first.shape[1])
            times = max(1, _ROWS_SCORED_AT_ONCE // first.shape[1])
            pieces = zip(split_rows(steps, times * first.shape[1]), first.split(times), strict=True)
            steps.states |= join_columns(torch.cat, [rewards.recall(self.memories, *piece) for piece in pieces])
        return batch


class ScoreRewards(ConnectorV2):
    """Gives the steps' `rewards`, one raw column for each."""

    def __call__(self, *, rl_module: Any, batch: Stretch, **kwargs: Any) -> Stretch:
        rewards: RewardSet = rl_module.rewards
        scores = torch.cat([rewards.score(piece) for piece in split_rows(batch["steps"], _ROWS_SCORED_AT_ONCE)])
        for name, finite in zip(rewards.by_name, scores.isfinite().all(0), strict=True):
            if not finite:
                raise FloatingPointError(f"the reward '{name}' is NaN or infinite")
        return batch | {"rewards": scores}
