"""A point in a maze, paid only at the far end. A random walk all but never gets there."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl_service.envs.batched import BatchedEnv, BatchOfOne, draw_cells

_LAYOUT = (
    "#########",
    "#S..#...#",
    "###.#.#.#",
    "#...#.#.#",
    "#.###.#.#",
    "#.....#G#",
    "#########",
)
_MAX_STEP = 0.5
_PIXELS_PER_CELL = 24


class BatchedPointMaze(BatchedEnv):
    """The observation is the row and the column, in cells. An action moves the point by up to half a cell in each.

    `noise` adds that many numbers, which are drawn anew at every step. `scale` multiplies the observation.
    """

    def __init__(self, goal_reward: float = 1.0, scale: float = 1.0, noise: int = 0, **kwargs: Any) -> None:
        self.cells = np.array([list(row) for row in _LAYOUT])
        self.goal_reward, self.scale, self.noise = goal_reward, scale, noise
        high = scale * np.array([*self.cells.shape, *[1] * noise], np.float32)
        super().__init__(gym.spaces.Box(0 * high, high), gym.spaces.Box(-1, 1, (2,), np.float32), **kwargs)
        self.positions = np.zeros((self.num_envs, 2))

    def restart(self, envs: np.ndarray) -> None:
        self.positions[envs] = np.argwhere(self.cells == "S") + self.np_random.uniform(0.25, 0.75, (len(envs), 2))

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        # One axis at a time, so that the point slides along walls.
        for direction in np.eye(2):
            wanted = self.positions + _MAX_STEP * actions.clip(-1, 1) * direction
            np.copyto(self.positions, wanted, where=self._cells_at(wanted)[:, None] != "#")
        arrived = self._cells_at(self.positions) == "G"
        return self.goal_reward * arrived, arrived, {}

    def observe(self) -> np.ndarray:
        static = self.np_random.random((self.num_envs, self.noise))
        return (self.scale * np.hstack([self.positions, static])).astype(np.float32)

    def episode_metrics(self) -> dict[str, np.ndarray]:
        return {"success": self._cells_at(self.positions) == "G"}

    def draw(self, env: int) -> np.ndarray:
        colours = np.where(self.cells[..., None] == "#", [70, 70, 80], [235, 235, 230])
        colours[self.cells == "G"] = 0, 158, 115
        image = draw_cells(colours, _PIXELS_PER_CELL)
        offsets = np.moveaxis(np.indices(image.shape[:2]), 0, -1) / _PIXELS_PER_CELL - self.positions[env]
        image[np.linalg.norm(offsets, axis=2) < 0.25] = 213, 94, 0
        return image

    def _cells_at(self, positions: np.ndarray) -> np.ndarray:
        return self.cells[*positions.astype(int).T]


class PointMaze(BatchOfOne):
    rules_class = BatchedPointMaze
