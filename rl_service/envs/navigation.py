"""The point in a plane of the DIAYN paper, and its hallway that opens into a room."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from rl_service.envs.batched import BatchedEnv, BatchOfOne

_MAX_STEP = 0.1
_PIXELS = 160


class BatchedNavigation(BatchedEnv):
    """The action is added to a position in the unit square. The reward is minus the squared distance to a goal.

    With `goal="random"`, each episode draws its own, and shows it after the position.
    """

    start: ClassVar = (0.5, 0.5)

    def __init__(self, goal: Any = (1.0, 1.0), **kwargs: Any) -> None:
        self.draws_goals = isinstance(goal, str) and goal == "random"
        if not self.draws_goals and np.shape(goal) != (2,):
            raise ValueError(f"goal must be [x, y] or 'random', not {goal!r}")
        point = gym.spaces.Box(0, 1, (4 if self.draws_goals else 2,), np.float32)
        super().__init__(point, gym.spaces.Box(-_MAX_STEP, _MAX_STEP, (2,), np.float32), **kwargs)
        self.positions = np.zeros((self.num_envs, 2), np.float32)
        self.goals = np.full((self.num_envs, 2), 0 if self.draws_goals else goal, np.float32)

    def restart(self, envs: np.ndarray) -> None:
        self.positions[envs] = self.start
        if self.draws_goals:
            self.goals[envs] = self.np_random.random((len(envs), 2))

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        self.positions[:] = self.confine((self.positions + actions.clip(-_MAX_STEP, _MAX_STEP)).clip(0, 1))
        return -np.square(self.positions - self.goals).sum(1), np.zeros(self.num_envs, bool), {}

    def confine(self, wanted: np.ndarray) -> np.ndarray:
        return wanted

    def is_free(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.ones_like(x, bool)

    def observe(self) -> np.ndarray:
        return np.concatenate([self.positions, self.goals], 1) if self.draws_goals else self.positions.copy()

    def episode_metrics(self) -> dict[str, np.ndarray]:
        return {"distance_to_goal": np.linalg.norm(self.positions - self.goals, axis=1)}

    def draw(self, env: int) -> np.ndarray:
        x, y = np.meshgrid(np.linspace(0, 1, _PIXELS), np.linspace(1, 0, _PIXELS))
        image = np.where(self.is_free(x, y)[..., None], [235, 235, 230], [70, 70, 80]).astype(np.uint8)
        marks = [(self.goals[env], (0, 158, 115))] * self.draws_goals + [(self.positions[env], (213, 94, 0))]
        for point, colour in marks:
            image[np.hypot(x - point[0], y - point[1]) < 0.04] = colour
        return image


class BatchedHallway(BatchedNavigation):
    """Starts at the closed end of a hallway, on the left. The room is the right 70% of the square."""

    start: ClassVar = (0.0, 0.5)
    door_x, half_width = 0.3, 0.05

    def confine(self, wanted: np.ndarray) -> np.ndarray:
        x, y = wanted.T
        was_in_hallway = self.positions[:, 0] < self.door_x
        # From the hallway the point slides along its sides; from the room, along the wall beside the door.
        y = np.where(was_in_hallway, y.clip(0.5 - self.half_width, 0.5 + self.half_width), y)
        return np.column_stack([np.where(was_in_hallway | self.is_free(x, y), x, self.door_x), y])

    def is_free(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (x >= self.door_x) | (np.abs(y - 0.5) <= self.half_width)


class Navigation(BatchOfOne):
    rules_class = BatchedNavigation


class Hallway(BatchOfOne):
    rules_class = BatchedHallway
