"""A grid world after the SMiRL paper's HauntedHouse: the only calm place lies at the end of a surprising walk."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np

from rl_service.envs.batched import BatchedEnv, BatchOfOne, draw_cells

SIDE, VIEW = 17, 7
STAY, UP, DOWN, LEFT, RIGHT = range(5)
WALLS, DOORS, ENEMIES = range(3)
DOOR_COLUMN, NUM_DOORS = 8, 3
CAUGHT_REWARD = -1.0

# A cell is one index into a map with a margin, so that a view is a fixed set of offsets from the agent.
_MARGIN = VIEW // 2
_STRIDE = SIDE + 2 * _MARGIN
_ROW, _COLUMN = (axis.ravel() - _MARGIN for axis in np.indices((_STRIDE, _STRIDE)))
_MOVES = np.array([0, -_STRIDE, _STRIDE, -1, 1])
_WINDOW = np.add.outer(np.arange(-_MARGIN, _MARGIN + 1) * _STRIDE, np.arange(-_MARGIN, _MARGIN + 1)).ravel()
_SEEN = np.add.outer(np.arange(3) * _STRIDE**2, _WINDOW).ravel()

_IS_WALL = (np.minimum(_ROW, _COLUMN) <= 0) | (np.maximum(_ROW, _COLUMN) >= SIDE - 1)
_IS_WALL |= ((_COLUMN == 4) & (_ROW <= 12)) | (_COLUMN == DOOR_COLUMN)
_IS_HAUNTED = ~_IS_WALL & (_COLUMN < DOOR_COLUMN)
_HAUNTED_CELLS = np.flatnonzero(_IS_HAUNTED)
_STARTS = np.flatnonzero(_IS_HAUNTED & (_ROW <= 2) & (_COLUMN <= 3))
_DOORWAYS = np.flatnonzero((_COLUMN == DOOR_COLUMN) & (_ROW >= 1) & (_ROW <= 8))
_LEAST_SPAWN_DISTANCE = 5

_FLOOR, _SAFE, _AGENT = (24, 26, 33), (22, 58, 48), (86, 180, 233)
_COLOURS = {WALLS: (110, 110, 120), DOORS: (230, 159, 0), ENEMIES: (213, 60, 60)}


@functools.cache
def _distances() -> np.ndarray:
    """The length of an enemy's shortest walk between any two cells, and infinity where it has none."""
    distances = np.full((_STRIDE**2, _STRIDE**2), np.inf, np.float32)
    distances[_HAUNTED_CELLS, _HAUNTED_CELLS] = 0
    while True:
        through_neighbours = distances[_HAUNTED_CELLS[:, None] + _MOVES[1:]].min(1) + 1
        if not (through_neighbours < distances[_HAUNTED_CELLS]).any():
            return distances
        distances[_HAUNTED_CELLS] = np.minimum(distances[_HAUNTED_CELLS], through_neighbours)


class BatchedHauntedHouse(BatchedEnv):
    """The observation is three 7 x 7 planes around the agent, flattened: walls, doors and enemies.

    In each step an enemy closes in with probability `chase`, and otherwise moves at random. One that catches the
    agent reappears elsewhere. That counts as a death, and the agent carries on from where it stands.
    """

    def __init__(self, enemies: int = 5, chase: float = 0.4, show_position: bool = False, **kwargs: Any) -> None:
        if type(enemies) is not int or enemies < 0:
            raise ValueError(f"enemies must be a whole number from 0, not {enemies!r}")
        if not 0 <= chase <= 1:
            raise ValueError(f"chase must be a probability, not {chase!r}")
        if not isinstance(show_position, bool):
            raise ValueError(f"show_position must be true or false, not {show_position!r}")
        shape = (len(_SEEN) + 2 * show_position,)
        observation_space = gym.spaces.Box(0, 1, shape, np.float32 if show_position else np.uint8)
        super().__init__(observation_space, gym.spaces.Discrete(len(_MOVES)), **kwargs)
        self.chase, self.show_position = chase, show_position
        self.planes = np.zeros((self.num_envs, 3, _STRIDE**2), np.uint8)
        self.agents = np.zeros(self.num_envs, np.int64)
        self.enemies = np.zeros((self.num_envs, enemies), np.int64)
        self.caught = np.zeros(self.num_envs)
        self.reached_safe_room = np.zeros(self.num_envs, bool)
        self.visits = np.zeros((SIDE, SIDE))
        self._views = self.everyone[:, None] * self.planes[0].size + _SEEN

    def restart(self, envs: np.ndarray) -> None:
        doors = self.np_random.permuted(np.tile(_DOORWAYS, (len(envs), 1)), axis=1)[:, :NUM_DOORS]
        self.planes[envs] = 0
        self.planes[envs, WALLS] = _IS_WALL
        self.planes[envs[:, None], WALLS, doors] = 0
        self.planes[envs[:, None], DOORS, doors] = 1
        self.agents[envs] = self.np_random.choice(_STARTS, len(envs))
        agents = self.agents[envs].repeat(self.enemies.shape[1])
        self.enemies[envs] = self._cells_far_from(agents).reshape(self.enemies[envs].shape)
        self.planes[envs[:, None], ENEMIES, self.enemies[envs]] = 1
        self.caught[envs] = self.reached_safe_room[envs] = 0

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        targets = self.agents + _MOVES[actions]
        self.agents = np.where(self.planes[self.everyone, WALLS, targets], self.agents, targets)
        envs, agents = self.everyone[:, None], self.agents[:, None]
        self.planes[envs, ENEMIES, self.enemies] = 0
        catching = self.enemies == agents
        self._move_enemies()
        catching |= self.enemies == agents
        died = catching.any(1)
        if died.any():
            self.enemies[catching] = self._cells_far_from(self.agents[catching.nonzero()[0]])
        self.planes[envs, ENEMIES, self.enemies] = 1
        self.caught += died
        np.add.at(self.visits, (_ROW[self.agents], _COLUMN[self.agents]), 1)
        self.reached_safe_room |= _COLUMN[self.agents] > DOOR_COLUMN
        return np.where(died, CAUGHT_REWARD, 0.0), np.zeros(self.num_envs, bool), {"died": died}

    def _move_enemies(self) -> None:
        neighbours = self.enemies[..., None] + _MOVES[1:]
        chasing = (self.np_random.random(self.enemies.shape) < self.chase) & _IS_HAUNTED[self.agents, None]
        # The random part is below one step, so it only breaks a chaser's ties.
        costs = np.where(chasing[..., None], _distances()[neighbours, self.agents[:, None, None]], 0)
        costs = np.where(_IS_HAUNTED[neighbours], costs + self.np_random.random(neighbours.shape), np.inf)
        self.enemies += _MOVES[1:][costs.argmin(2)]

    def _cells_far_from(self, agents: np.ndarray) -> np.ndarray:
        far = _distances()[agents[:, None], _HAUNTED_CELLS] >= _LEAST_SPAWN_DISTANCE
        return _HAUNTED_CELLS[(far * self.np_random.random(far.shape)).argmax(1)]

    def observe(self) -> np.ndarray:
        views = self.planes.take(self._views + self.agents[:, None])
        if not self.show_position:
            return views
        positions = np.stack([_ROW[self.agents], _COLUMN[self.agents]], 1) / (SIDE - 1)
        return np.concatenate([views, positions], 1, dtype=np.float32)

    def episode_metrics(self) -> dict[str, np.ndarray]:
        return {
            "success": _COLUMN[self.agents] > DOOR_COLUMN,
            "reached_safe_room": self.reached_safe_room.copy(),
            "caught": self.caught.copy(),
        }

    def draw(self, env: int) -> np.ndarray:
        colours = np.where(_COLUMN[:, None] > DOOR_COLUMN, _SAFE, _FLOOR)
        for plane, colour in _COLOURS.items():
            colours[self.planes[env, plane] == 1] = colour
        colours[self.agents[env] + _WINDOW] += 20
        colours[self.agents[env]] = _AGENT
        return draw_cells(colours.reshape(_STRIDE, _STRIDE, 3)[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN], 16)


class HauntedHouse(BatchOfOne):
    rules_class = BatchedHauntedHouse
    noop_action = STAY

    @property
    def visits(self) -> np.ndarray:
        return self.rules.visits  # type: ignore[attr-defined]
