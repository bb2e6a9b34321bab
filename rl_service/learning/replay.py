"""A replay buffer of arrays, in which every frame is stored once.

Each env has a ring of rows. A step's next observation is the row after it, so an episode's last observation
takes a row of its own, from which no step starts. Stacks of frames are put together again when sampled.
Frames may live on a GPU. The other columns are small, and stay with the index arithmetic on the host.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from rl_service.core.columns import Columns, join_columns, map_columns, select
from rl_service.core.fragment import Fragment
from rl_service.envs.spaces import Arrays
from rl_service.networks.inputs import Tensors

_CPU = torch.device("cpu")


@dataclass
class Stored(Columns):
    """A fragment's columns, other than its observations."""

    actions: np.ndarray
    task_reward: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    died: np.ndarray
    episode_step: np.ndarray
    starts_step: np.ndarray
    states: Arrays
    info: Arrays = field(default_factory=dict)


class Windows(NamedTuple):
    """Up to n consecutive steps of one episode each."""

    positions: np.ndarray
    """[batch, n + 1]. Past a window's end, they stay on its last observation."""
    taken: np.ndarray
    """[batch, n]: which of the steps exist."""
    last_step: np.ndarray
    """[batch]: the position of the last one that does."""

    def select(self, index: np.ndarray) -> Windows:
        return Windows(*(column[index] for column in self))


class ReplayBuffer:
    def __init__(
        self, capacity: int, num_envs: int, stacks: dict[str, int], min_steps: int = 1, device: torch.device = _CPU
    ) -> None:
        """`stacks` gives the depth of stacked parts. `min_steps` is the most that is added or read at once."""
        self.num_envs, self.stacks, self.device = num_envs, stacks, device
        self.history = max(stacks.values(), default=1) - 1
        self.num_rows = max(math.ceil(capacity / num_envs), 2 * min_steps + self.history + 2)
        self.size = self.num_rows * num_envs
        self.cursors = np.zeros(num_envs, np.int64)
        self.stored: Stored
        self.frames: Tensors = {}

    def add(self, fragment: Fragment[np.ndarray], states_of: Collection[str] = ()) -> None:
        """Keeps the per-episode states of the rewards named."""
        obs, next_obs = self._newest_frames(fragment.obs), self._newest_frames(fragment.next_obs)
        steps = Stored(
            fragment.actions,
            fragment.task_reward,
            fragment.rewards,
            fragment.terminated,
            fragment.died,
            fragment.episode_step,
            np.ones_like(fragment.terminated),
            {name: state for name, state in fragment.states.items() if name in states_of},
            fragment.info,
        )
        if not self.frames:
            self._allocate(select(steps, 0), select(obs, 0))
        first = fragment.episode_step == 0
        rows = self.cursors + np.arange(len(first))[:, None] + first.cumsum(0)
        at, after = self._positions(rows), self._positions(rows + 1)
        self.cursors = rows[-1] + 1

        self._write_frames(after.ravel(), map_columns(np.concatenate, next_obs))
        self._write_frames(at[first], select(obs, first))
        stored = self.stored
        stored.episode_step[after] = fragment.episode_step + 1
        stored.starts_step[after] = False
        # The oldest rows have just lost the earlier frames of their stacks.
        stored.starts_step[self._positions(self.cursors + 1 + np.arange(self.history)[:, None])] = False
        join_columns(lambda pair: pair[1].__setitem__(at, pair[0]), [steps, stored])

    def sample(self, count: int, n: int, random: np.random.Generator, whole: bool = False) -> Windows | None:
        """Uniform over steps. With `whole`, a window is shorter than n only if its episode terminated.

        Returns None while there is no such window.
        """
        found: list[Windows] = []
        missing = count
        while missing > 0:
            windows = self._windows(random.integers(self._filled, size=missing + missing // 4 + 16), n, whole)
            if not len(windows.taken) and not found:
                everything = self._windows(np.arange(self._filled), n, whole)
                if not len(everything.taken):
                    return None
                windows = self._windows(random.choice(everything.positions[:, 0], missing), n, whole)
            found.append(windows)
            missing -= len(windows.taken)
        return Windows(*(np.concatenate(column)[:count] for column in zip(*found, strict=True)))

    def sample_runs(self, count: int, length: int, random: np.random.Generator) -> np.ndarray | None:
        """[count, length] positions of consecutive rows, or None while some env has fewer."""
        oldest = np.maximum(0, self.cursors - self.num_rows + 1 + self.history)
        choices = self.cursors - oldest - length + 2
        if choices.min() < 1:
            return None
        envs = random.integers(self.num_envs, size=count)
        rows = (oldest[envs] + random.integers(choices[envs]))[:, None] + np.arange(length)
        return rows % self.num_rows * self.num_envs + envs[:, None]

    def windows_at(self, starts: np.ndarray, n: int, whole: bool) -> tuple[Windows, np.ndarray]:
        """Also says which of them can be learned from."""
        starts, offsets = starts[:, None], np.arange(n + 1)
        steps = (starts + offsets[:-1] * self.num_envs) % self.size
        taken = np.logical_and.accumulate(self.stored.starts_step[steps], 1)
        positions = (starts + np.minimum(offsets, taken.sum(1, keepdims=True)) * self.num_envs) % self.size
        windows = Windows(positions, taken, (positions[:, -1] - self.num_envs) % self.size)
        return windows, taken[:, 0] & (taken[:, -1] | self.stored.terminated[windows.last_step] if whole else True)

    def observations(self, positions: np.ndarray) -> Tensors:
        observations = {}
        for name, frames in self.frames.items():
            index = positions
            if name in self.stacks:
                ages = np.arange(self.stacks[name])[::-1]
                ages = np.minimum(ages, self.stored.episode_step[positions][:, None])
                index = (positions[:, None] - ages * self.num_envs) % self.size
            rows = frames.index_select(0, torch.from_numpy(index.ravel()).to(self.device))
            observations[name] = rows.unflatten(0, index.shape)
        return observations

    def get_state(self) -> dict[str, Any]:
        """Views of the buffer, to be written out before the next `add`."""
        filled = vars(self.stored.map(lambda x: torch.from_numpy(x[: self._filled]))) if self.frames else {}
        # By way of NumPy, or the unfilled rows would be saved too.
        frames = {name: torch.from_numpy(x[: self._filled].cpu().numpy()) for name, x in self.frames.items()}
        return {"cursors": torch.tensor(self.cursors), "columns": filled | ({"obs": frames} if frames else {})}

    def set_state(self, state: dict[str, Any]) -> None:
        self.cursors, self.frames = state["cursors"].numpy().copy(), {}
        if columns := map_columns(torch.Tensor.numpy, state["columns"]):
            obs, filled = columns.pop("obs"), Stored(**columns)
            self._allocate(filled, obs)
            self._write_frames(np.arange(self._filled), obs)
            join_columns(lambda pair: np.copyto(pair[1][: self._filled], pair[0]), [filled, self.stored])

    @property
    def _filled(self) -> int:
        return min(int(self.cursors.max()) + 1, self.num_rows) * self.num_envs

    def _allocate(self, steps: Stored, obs: Arrays) -> None:
        def ring(x: np.ndarray) -> np.ndarray:
            # NumPy's zeros take no memory until they are written to.
            return np.zeros((self.size, *x.shape[1:]), x.dtype)

        self.stored = steps.map(ring)
        self.frames = {name: torch.from_numpy(ring(x)).to(self.device) for name, x in obs.items()}

    def _write_frames(self, positions: np.ndarray, obs: Arrays) -> None:
        index = torch.from_numpy(positions).to(self.device)
        for name, x in obs.items():
            self.frames[name].index_copy_(0, index, torch.from_numpy(x).to(self.device))

    def _newest_frames(self, obs: Arrays) -> Arrays:
        return {name: x[:, :, -1] if name in self.stacks else x for name, x in obs.items()}

    def _positions(self, rows: np.ndarray) -> np.ndarray:
        return rows % self.num_rows * self.num_envs + np.arange(self.num_envs)

    def _windows(self, starts: np.ndarray, n: int, whole: bool) -> Windows:
        windows, usable = self.windows_at(starts[self.stored.starts_step[starts]], n, whole)
        return windows if usable.all() else windows.select(usable)
