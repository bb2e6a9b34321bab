"""Nested dicts of arrays, the one form in which experience moves.

A fragment has these columns, each [time, env, ...]: `obs` and `next_obs` (dicts), `actions`, `task_reward`,
`rewards` (one raw column per reward), `terminated`, `ended`, `died`, `episode_step`, and `states` (a dict).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from rl_service.rewards.reward_set import Columns


def map_columns(function: Callable[[Any], Any], columns: Columns) -> Columns:
    return {k: map_columns(function, v) if isinstance(v, dict) else function(v) for k, v in columns.items()}


def join_columns(join: Callable[[list[Any]], Any], pieces: Sequence[Columns]) -> Columns:
    return {
        k: join_columns(join, [p[k] for p in pieces]) if isinstance(v, dict) else join([p[k] for p in pieces])
        for k, v in pieces[0].items()
    }


def split_rows(columns: Columns, size: int) -> list[Columns]:
    """Consecutive batches of `size` rows, as views."""
    pieces = {k: split_rows(v, size) if isinstance(v, dict) else v.split(size) for k, v in columns.items() if len(v)}
    return [dict(zip(pieces, values, strict=True)) for values in zip(*pieces.values(), strict=True)]


def flat_tensors(fragment: Columns, device: torch.device | str = "cpu") -> Columns:
    """[time x env, ...] tensors. On the CPU they share the fragment's memory."""
    return map_columns(lambda x: torch.from_numpy(np.ascontiguousarray(x)).flatten(0, 1).to(device), fragment)
