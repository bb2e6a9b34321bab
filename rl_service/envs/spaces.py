"""Gymnasium spaces as the agent sees them: observations are dicts of named arrays."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from rl_service.core.death import Goal
from rl_service.envs.actions import ActionLayout
from rl_service.envs.leaves import Route
from rl_service.envs.masks import Mask

type Arrays = dict[str, np.ndarray]

AS_GOOD_AS_UNBOUNDED = 1e6
_WIDE_BOUND = 50
_ASSUMED_EPISODE_STEPS = 1000


@dataclass(frozen=True, eq=False)
class Part:
    """One named array of an observation. A batch of it has the shape [batch, (frames,) *shape]."""

    kind: Literal["vector", "image", "category", "control"]
    """A `control`, such as the action mask, travels with the observation, but no encoder reads it."""
    shape: tuple[int, ...]
    dtype: np.dtype
    low: np.ndarray
    high: np.ndarray
    frames: int = 1
    route: Route = ()
    """The keys that lead to it in the env's own observation."""
    standardize: bool = True
    """False for flags, such as a skill's one-hot, whose meaning must not drift with how often they are set."""
    fixed_deviation: float = 1.0
    """What flags are divided by where the other parts are standardised."""
    scale: float = 1.0
    """What brings bytes and pixels within [-1, 1]."""
    axis: int | None = None
    """That of the height, with the width next, if it goes through convolutions."""
    by_bounds: bool = False
    """Whether it may have `units`."""

    @classmethod
    def vector(cls, width: int, fixed_deviation: float | None = None) -> Part:
        low, high = np.full(width, -np.inf), np.full(width, np.inf)
        part = cls("vector", (width,), np.dtype(np.float32), low, high)
        return part if fixed_deviation is None else replace(part, standardize=False, fixed_deviation=fixed_deviation)

    @classmethod
    def control(cls, width: int, dtype: str) -> Part:
        return cls("control", (width,), np.dtype(dtype), np.zeros(width), np.ones(width))

    @property
    def stacked_shape(self) -> tuple[int, ...]:
        return self.shape if self.frames == 1 else (self.frames, *self.shape)

    def pick(self, observation: Any) -> Any:
        for key in self.route:
            observation = observation[key]
        return observation

    def blank(self, batch: int) -> np.ndarray:
        """Valid observations, for finding out the shapes of what is computed from them."""
        frame = np.clip(0, self.low, self.high).astype(self.dtype)
        return np.broadcast_to(frame, (batch, *self.stacked_shape)).copy()

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def num_categories(self) -> int:
        return int(self.high.max() - self.low.min()) + 1

    @property
    def width(self) -> int:
        """How many floats one frame becomes, with categories one-hot."""
        return math.prod(self.shape) * (self.num_categories if self.kind == "category" else 1)

    @property
    def units(self) -> np.ndarray | None:
        """What a network that does not standardise divides each number by, if any has wide bounds."""
        largest = np.maximum(np.abs(self.low), np.abs(self.high))
        is_wide = (largest >= _WIDE_BOUND) & (largest < AS_GOOD_AS_UNBOUNDED)
        return np.where(is_wide, largest, 1) if self.by_bounds and is_wide.any() else None

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Channels, height and width. Stacked frames and one-hot codes are channels too."""
        assert self.axis is not None
        height, width = self.shape[self.axis : self.axis + 2]
        return self.frames * self.width // (height * width), height, width


@dataclass(frozen=True)
class Spaces:
    parts: dict[str, Part]
    actions: gym.Space
    max_episode_steps: int | None
    noop_action: int | None = None
    mask: Mask | None = None
    texts: tuple[str, ...] = ()
    """The entries that are left out because they are text."""
    goal: Goal | None = None

    @functools.cached_property
    def action_layout(self) -> ActionLayout:
        return ActionLayout(self.actions)

    @property
    def usual_episode_steps(self) -> int:
        return self.max_episode_steps or _ASSUMED_EPISODE_STEPS

    def split(self, observation: Any) -> Arrays:
        """Copies an env's observation, or a vector env's, into named arrays."""
        return {name: np.array(p.pick(observation), p.dtype) for name, p in self.parts.items()}

    def stack(self, observations: list[Any]) -> Arrays:
        return {
            name: np.array([p.pick(o) for o in observations] if p.route else observations, p.dtype)
            for name, p in self.parts.items()
        }
