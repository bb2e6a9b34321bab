"""The ConnectorV2 pieces that run rewards in the rollout worker. They read and write batches of arrays."""

from typing import Any

import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2

from rl_service.rewards.reward_set import Columns
from rl_service.rollout.columns import split_rows

# Bounds the memory that a reward's networks need for a long fragment of images.
_ROWS_SCORED_AT_ONCE = 1024


class RememberEpisode(ConnectorV2):
    """Runs on every observation. Adds `obs`, the policy's input, and brings `memory` up to date.

    The batch has the env's `frames`, and either the `memory` and `died` of a step or a `generator` to start.
    """

    def __call__(self, *, rl_module: Any, batch: Columns, episodes: Any = None, **kwargs: Any) -> Columns:
        functions, frames = rl_module.memory, batch["frames"]
        if "memory" in batch:
            memory = functions.advance(batch["memory"], frames, batch["died"])
        else:
            memory = functions.begin(frames, batch["generator"])
        return {"memory": memory, "obs": functions.observe(memory, frames)}


class ScoreRewards(ConnectorV2):
    """Runs on a flat batch of steps. Adds `rewards`, one raw column for each."""

    def __call__(self, *, rl_module: Any, batch: Columns, episodes: Any = None, **kwargs: Any) -> Columns:
        rewards = torch.cat([rl_module.rewards.score(p) for p in split_rows(batch, _ROWS_SCORED_AT_ONCE)])
        for name, finite in zip(rl_module.rewards.by_name, rewards.isfinite().all(0), strict=True):
            if not finite:
                raise FloatingPointError(f"the reward '{name}' is NaN or infinite")
        return batch | {"rewards": rewards}
