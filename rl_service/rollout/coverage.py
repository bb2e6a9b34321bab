"""How much of its env an agent has seen in training, whatever its rewards."""

import math
from typing import Any

import numpy as np
import torch

from rl_service.core.fragment import Fragment
from rl_service.envs.spaces import Spaces
from rl_service.networks.binning import Binning, draw_multipliers, reached_then_starts
from rl_service.rewards.view import View

KEPT_CELLS = 4096
MOST_DIMENSIONS = 32
_IMAGE_SIZE = 8, 11


class Coverage:
    """Keeps the cells with the smallest hashes: all of them at first, and later an even sample.

    Its bins depend on the observation space alone, so that all trials of an env can be compared.
    """

    def __init__(self, spaces: Spaces, num_envs: int) -> None:
        self.view = View(spaces.parts, None, single_frame=True)
        self.binning = Binning(self.view.parts, _IMAGE_SIZE, None, adapts=False)
        self.multipliers = draw_multipliers(self.binning.width, torch.Generator().manual_seed(0))
        self.drawable = [name for name, part in spaces.parts.items() if part.axis is None]
        self.in_episode = [set[int]() for _ in range(num_envs)]
        self.hashes, self.visits = np.empty(0, np.uint64), np.empty(0, np.int64)
        self.points = np.empty((0, num_dimensions(spaces)), np.float32)
        self.first_success = 0
        self._episode_states: list[int] = []

    @torch.inference_mode()
    def add(self, fragment: Fragment[np.ndarray], env_steps: int) -> None:
        """`env_steps` is the count before the fragment."""
        steps, first = fragment.flat(), torch.from_numpy(fragment.episode_step == 0)
        obs = reached_then_starts(self.view(steps.obs), self.view(steps.next_obs), first)
        cells = self.binning(obs, self.multipliers)
        self._count_by_episode(cells.numpy(), first.numpy())
        self._keep(_scrambled(cells.numpy().view(np.uint64)), obs)
        if not self.first_success and (succeeded := fragment.terminated & ~fragment.died).any():
            self.first_success = env_steps + int(succeeded.argmax()) + 1

    def take_metrics(self) -> dict[str, float]:
        sizes, self._episode_states = self._episode_states, []
        is_sample = len(self.hashes) == KEPT_CELLS
        states = round((KEPT_CELLS - 1) * 2**64 / int(self.hashes[-1])) if is_sample else len(self.hashes)
        metrics = {"states": states, "episode_states": math.fsum(sizes) / max(1, len(sizes))}
        metrics["first_success"] = self.first_success
        return {f"exploration/{name}": value for name, value in metrics.items() if value}

    def get_state(self) -> dict[str, Any]:
        arrays = {"hashes": self.hashes.view(np.int64), "visits": self.visits, "points": self.points}
        return {name: torch.tensor(x) for name, x in arrays.items()} | {"first_success": self.first_success}

    def set_state(self, state: dict[str, Any]) -> None:
        hashes, self.visits, self.points = (state[name].numpy().copy() for name in ("hashes", "visits", "points"))
        self.hashes, self.first_success = hashes.view(np.uint64), state["first_success"]

    def _count_by_episode(self, cells: np.ndarray, first: np.ndarray) -> None:
        columns, done = cells[: first.size].reshape(first.shape).T.tolist(), [0] * first.shape[1]
        for (time, env), start in zip(np.argwhere(first).tolist(), cells[first.size :].tolist(), strict=True):
            if earlier := self.in_episode[env]:
                earlier.update(columns[env][done[env] : time])
                self._episode_states.append(len(earlier))
            self.in_episode[env], done[env] = {start}, time
        for seen, column, time in zip(self.in_episode, columns, done, strict=True):
            seen.update(column[time:])

    def _keep(self, hashes: np.ndarray, obs: dict[str, torch.Tensor]) -> None:
        rows = np.flatnonzero(hashes <= (self.hashes[-1] if len(self.hashes) == KEPT_CELLS else 2**64 - 1))
        # Sorted keys are found several times as fast.
        rows = rows[hashes[rows].argsort()]
        places = self.hashes.searchsorted(hashes[rows])
        is_known = places < len(self.hashes)
        is_known[is_known] = self.hashes[places[is_known]] == hashes[rows[is_known]]
        np.add.at(self.visits, places[is_known], 1)
        if not is_known.all():
            rows = rows[~is_known]
            new, index, visits = np.unique(hashes[rows], return_index=True, return_counts=True)
            columns = [obs[name].numpy()[rows[index]].reshape(len(new), -1) for name in self.drawable]
            points = np.hstack([np.empty((len(new), 0)), *columns])[:, :MOST_DIMENSIONS]
            places = self.hashes.searchsorted(new)
            self.hashes = np.insert(self.hashes, places, new)[:KEPT_CELLS]
            self.visits = np.insert(self.visits, places, visits)[:KEPT_CELLS]
            self.points = np.insert(self.points, places, points, 0)[:KEPT_CELLS]


def num_dimensions(spaces: Spaces) -> int:
    """How many of the observation's numbers and codes are kept for maps."""
    return min(MOST_DIMENSIONS, sum(math.prod(part.shape) for part in spaces.parts.values() if part.axis is None))


def _scrambled(hashes: np.ndarray) -> np.ndarray:
    """Neighbouring cells have evenly spaced hashes, and the estimate needs random ones."""
    hashes = (hashes ^ hashes >> 32) * np.uint64(0x9E3779B97F4A7C15)
    return hashes ^ hashes >> 29
