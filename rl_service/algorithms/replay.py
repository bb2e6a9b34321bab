"""A replay buffer of arrays, in which every frame is stored once.

Each env has a ring of rows. A step's next observation is the row after it, so an episode's last observation
takes a row of its own, from which no step starts. Stacks of frames are put together again when sampled.
Frames may live on a GPU. The other columns are small, and stay with the index arithmetic on the host.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from rl_service.envs.spaces import Arrays
from rl_service.networks.inputs import Tensors
from rl_service.rewards.reward_set import Columns
from rl_service.rollout.columns import join_columns, map_columns

_CPU = torch.device("cpu")
_STEP_COLUMNS = ("actions", "task_reward", "rewards", "terminated", "died")


class Windows(NamedTuple):
    """Up to n consecutive steps of one episode each."""

    positions: np.ndarray
    """[batch, n + 1]. Past a window's end, they stay on its last observation."""
    taken: np.ndarray
    """[batch, n]: which of the steps exist."""
    last_step: np.ndarray
    """[batch]: the position of the last one that does."""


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
        self.columns: Columns = {}
        self.frames: Tensors = {}

    def add(self, fragment: Columns) -> None:
        newest = {key: self._newest_frames(fragment[key]) for key in ("obs", "next_obs")}
        steps = {name: fragment[name] for name in (*_STEP_COLUMNS, "states", "episode_step")}
        steps["starts_step"] = np.ones_like(fragment["terminated"])
        if not self.columns:
            self._allocate(map_columns(lambda x: x[0], steps | {"obs": newest["obs"]}))
        first = fragment["episode_step"] == 0
        rows = self.cursors + np.arange(len(first))[:, None] + first.cumsum(0)
        at, after = self._positions(rows), self._positions(rows + 1)
        self.cursors = rows[-1] + 1

        self._write_frames(after.ravel(), map_columns(np.concatenate, newest["next_obs"]))
        self._write_frames(at[first], map_columns(lambda x: x[first], newest["obs"]))
        columns = self.columns
        columns["episode_step"][after] = fragment["episode_step"] + 1
        columns["starts_step"][after] = False
        # The oldest rows have just lost the earlier frames of their stacks.
        columns["starts_step"][self._positions(self.cursors + 1 + np.arange(self.history)[:, None])] = False
        join_columns(lambda pair: pair[1].__setitem__(at, pair[0]), [steps, columns])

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

    def observations(self, positions: np.ndarray) -> Tensors:
        observations = {}
        for name, frames in self.frames.items():
            index = positions
            if name in self.stacks:
                ages = np.arange(self.stacks[name])[::-1]
                ages = np.minimum(ages, self.columns["episode_step"][positions][:, None])
                index = (positions[:, None] - ages * self.num_envs) % self.size
            rows = frames.index_select(0, torch.from_numpy(index.ravel()).to(self.device))
            observations[name] = rows.unflatten(0, index.shape)
        return observations

    def read(self, name: str, positions: np.ndarray) -> Any:
        return map_columns(lambda column: column.take(positions, 0), {name: self.columns[name]})[name]

    def get_state(self) -> Columns:
        """Views of the buffer, to be written out before the next `add`."""
        filled = map_columns(lambda column: torch.from_numpy(column[: self._filled]), self.columns)
        # By way of NumPy, or the unfilled rows would be saved too.
        frames = {name: torch.from_numpy(x[: self._filled].cpu().numpy()) for name, x in self.frames.items()}
        return {"cursors": torch.tensor(self.cursors), "columns": filled | ({"obs": frames} if frames else {})}

    def set_state(self, state: Columns) -> None:
        self.cursors = state["cursors"].numpy().copy()
        filled = map_columns(torch.Tensor.numpy, state["columns"])
        self._allocate(filled)
        self._write_frames(np.arange(self._filled), filled.pop("obs", {}))
        join_columns(lambda pair: np.copyto(pair[1][: self._filled], pair[0]), [filled, self.columns])

    @property
    def _filled(self) -> int:
        return min(int(self.cursors.max()) + 1, self.num_rows) * self.num_envs

    def _allocate(self, example: Columns) -> None:
        self.columns = map_columns(lambda x: np.zeros((self.size, *x.shape[1:]), x.dtype), example)
        # NumPy's zeros take no memory until they are written to.
        self.frames = {name: torch.from_numpy(x).to(self.device) for name, x in self.columns.pop("obs", {}).items()}

    def _write_frames(self, positions: np.ndarray, obs: Arrays) -> None:
        index = torch.from_numpy(positions).to(self.device)
        for name, x in obs.items():
            self.frames[name].index_copy_(0, index, torch.from_numpy(x).to(self.device))

    def _newest_frames(self, obs: Arrays) -> Arrays:
        return {name: x[:, :, -1] if name in self.stacks else x for name, x in obs.items()}

    def _positions(self, rows: np.ndarray) -> np.ndarray:
        return rows % self.num_rows * self.num_envs + np.arange(self.num_envs)

    def _windows(self, starts: np.ndarray, n: int, whole: bool) -> Windows:
        starts = starts[self.columns["starts_step"][starts]][:, None]
        offsets = np.arange(n + 1)
        steps = (starts + offsets[:-1] * self.num_envs) % self.size
        taken = np.logical_and.accumulate(self.columns["starts_step"][steps], 1)
        lengths = taken.sum(1, keepdims=True)
        positions = (starts + np.minimum(offsets, lengths) * self.num_envs) % self.size
        windows = Windows(positions, taken, (positions[:, -1] - self.num_envs) % self.size)
        if whole and n > 1:
            kept = taken[:, -1] | self.columns["terminated"][windows.last_step]
            return Windows(*(column[kept] for column in windows))
        return windows
