"""Replay for a recurrent policy: runs of consecutive rows, which may cross from one episode into the next."""

import math
from typing import NamedTuple

import numpy as np

from rl_service.learning.replay import ReplayBuffer, Windows

_TRIES = 8


class Sequences(NamedTuple):
    positions: np.ndarray
    """[sequence, burn-in + length + n]. Each batch has the same number of them."""
    windows: Windows
    """The steps to learn from, batch after batch."""
    starts: np.ndarray
    """For each window: the row of its first observation among its batch's sequences, without their burn-in."""
    ends: np.ndarray
    """Likewise, of its last."""


def sample_sequences(
    replay: ReplayBuffer,
    num_batches: int,
    batch_size: int,
    burn_in: int,
    length: int,
    n: int,
    random: np.random.Generator,
    whole: bool,
) -> Sequences | None:
    """Returns None while replay is too short. Rows from which no window starts give their places to others."""
    per_batch = math.ceil(batch_size / length)
    for _ in range(_TRIES):
        positions = replay.sample_runs(num_batches * per_batch, burn_in + length + n, random)
        if positions is None:
            return None
        windows, usable = replay.windows_at(positions[:, burn_in : burn_in + length].ravel(), n, whole)
        usable = usable.reshape(num_batches, -1)
        if usable.any(1).all():
            usable_first = np.argsort(random.random(usable.shape) - usable, 1)
            picked = np.take_along_axis(usable_first, np.arange(batch_size) % usable.sum(1, keepdims=True), 1)
            windows = windows.select((picked + usable.shape[1] * np.arange(num_batches)[:, None]).ravel())
            starts = (picked + picked // length * n).ravel()
            return Sequences(positions, windows, starts, starts + windows.taken.sum(1))
    return None
