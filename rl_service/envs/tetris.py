"""The Tetris of the SMiRL paper: a 4 x 10 board and two pieces of three cells. One step places one piece."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl_service.envs.batched import BatchedEnv, BatchOfOne, draw_cells

WIDTH, HEIGHT, NUM_ACTIONS = 4, 10, 12
STRAIGHT, CORNER = 0, 1
DEATH_REWARD = -100.0
_EMPTY, _FILLED, _NEXT = np.array([24, 26, 33]), np.array([86, 180, 233]), np.array([230, 159, 0])


def _cells(piece: int, action: int) -> list[tuple[int, int]]:
    """The (height, column) of each cell of a piece that rests on the floor."""
    if piece == STRAIGHT:
        pose = action % 6
        return [(0, pose + i) for i in range(3)] if pose < 2 else [(i, pose - 2) for i in range(3)]
    left, rotation = divmod(action, 4)
    box = [(0, left), (0, left + 1), (1, left + 1), (1, left)]
    return box[:rotation] + box[rotation + 1 :]


_CELLS = np.array([[_cells(piece, a) for a in range(NUM_ACTIONS)] for piece in (STRAIGHT, CORNER)])
_LEVELS = np.arange(1, HEIGHT + 1)[:, None]


class BatchedTetris(BatchedEnv):
    """The observation is the board from the floor up, row by row, then the next piece.

    A piece that does not fit is a death: the board is cleared and the episode goes on.
    """

    def __init__(self, reward: str = "deaths", **kwargs: Any) -> None:
        if reward not in ("deaths", "rows"):
            raise ValueError(f"reward must be 'deaths' or 'rows', not {reward!r}")
        observation_space = gym.spaces.Box(0, 1, (WIDTH * HEIGHT + 1,), np.uint8)
        super().__init__(observation_space, gym.spaces.Discrete(NUM_ACTIONS), **kwargs)
        self.pays_for_rows = reward == "rows"
        self.boards = np.zeros((self.num_envs, HEIGHT, WIDTH), np.uint8)
        self.pieces = np.zeros(self.num_envs, np.uint8)
        self.deaths = np.zeros(self.num_envs)
        self.rows = np.zeros(self.num_envs)

    def restart(self, envs: np.ndarray) -> None:
        self.boards[envs] = self.deaths[envs] = self.rows[envs] = 0
        self.pieces[envs] = self.np_random.random(len(envs)) < 0.5

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        cells = _CELLS[self.pieces, actions]
        heights, columns, envs = cells[..., 0], cells[..., 1], self.everyone[:, None]
        skyline = (self.boards * _LEVELS).max(1)
        heights = heights + (skyline[envs, columns] - heights).max(1, keepdims=True)
        died = heights.max(1) >= HEIGHT
        self.boards[envs, np.minimum(heights, HEIGHT - 1), columns] = 1
        self.boards[died] = 0

        full = self.boards.all(2)
        cleared = full.sum(1)
        self.boards[full] = 0
        self.boards = self.boards[envs, full.argsort(1, kind="stable")]

        self.deaths += died
        self.rows += cleared
        self.pieces[:] = self.np_random.random(self.num_envs) < 0.5
        rewards = cleared.astype(float) if self.pays_for_rows else DEATH_REWARD * died
        return rewards, np.zeros(self.num_envs, bool), {"died": died}

    def observe(self) -> np.ndarray:
        return np.concatenate([self.boards.reshape(self.num_envs, -1), self.pieces[:, None]], 1)

    def episode_metrics(self) -> dict[str, np.ndarray]:
        return {"deaths": self.deaths.copy(), "rows": self.rows.copy()}

    def draw(self, env: int) -> np.ndarray:
        return draw_observation(self.observe()[env])


def draw_observation(observation: np.ndarray) -> np.ndarray:
    """Draws a board under its next piece. Shares between 0 and 1, such as a density's mean, are shaded."""
    board = observation[:-1].reshape(HEIGHT, WIDTH, 1)
    preview = np.zeros((3, WIDTH, 1))
    for piece, share in ((STRAIGHT, 1 - observation[-1]), (CORNER, observation[-1])):
        for height, column in _cells(piece, 0):
            preview[height + 1, column] += share
    colours = [_EMPTY + board * (_FILLED - _EMPTY), preview * _NEXT]
    return draw_cells(np.concatenate(colours)[::-1])


class Tetris(BatchOfOne):
    rules_class = BatchedTetris
    draw_observation = staticmethod(draw_observation)
