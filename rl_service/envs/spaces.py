"""Gymnasium spaces as the agent sees them: observations are dicts of named arrays."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from rl_service.envs.actions import ActionLayout
from rl_service.envs.leaves import Route, leaves_of, name_of
from rl_service.envs.masks import MASK_KEY, Mask
from rl_service.envs.settings import EnvSettings
from rl_service.errors import SettingError, suggest

type Arrays = dict[str, np.ndarray]

_SMALLEST_IMAGE_SIDE = 16
_MINIGRID_CODES = 11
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

    @classmethod
    def vector(cls, width: int, standardize: bool = True) -> Part:
        low, high = np.full(width, -np.inf), np.full(width, np.inf)
        return cls("vector", (width,), np.dtype(np.float32), low, high, standardize=standardize)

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
    def scale(self) -> float:
        """What brings bytes into [0, 1]."""
        return 1 / 255 if self.kind != "category" and self.dtype == np.uint8 and self.high.max() > 1 else 1.0

    @property
    def channels_last(self) -> bool:
        return len(self.shape) == 3 and self.shape[2] < self.shape[0]


@dataclass(frozen=True)
class Spaces:
    parts: dict[str, Part]
    actions: gym.Space
    max_episode_steps: int | None
    noop_action: int | None = None
    mask: Mask | None = None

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


def describe_parts(space: gym.Space, settings: EnvSettings, minigrid: bool = False) -> dict[str, Part]:
    leaves = {name_of(route) or "obs": (route, leaf) for route, leaf in leaves_of(space)}
    kept = _select(list(leaves), settings.observation_keys)
    for name in settings.categories.keys() - set(kept):
        raise SettingError("env.categories", f"there is no entry '{name}'. {suggest(name, kept)}")
    parts = {}
    for name in kept:
        route, leaf = leaves[name]
        # MiniGrid declares its codes as bytes; only its rendered images have the range to fill them.
        holds_codes = minigrid and isinstance(leaf, gym.spaces.Box) and len(leaf.shape) == 3
        codes = settings.categories.get(name, _MINIGRID_CODES if holds_codes else None)
        parts[name] = _describe(name, leaf, route, settings.frame_stack, codes)
    return parts


def _select(names: list[str], keys: list[str] | None) -> list[str]:
    def within(name: str, key: str) -> bool:
        return name == key or name.startswith(f"{key}/")

    for key in keys or ():
        if not any(within(name, key) for name in names):
            raise SettingError("env.observation_keys", f"there is no entry '{key}'. {suggest(key, names)}")
    return [name for name in names if keys is None or any(within(name, key) for key in keys)]


def _describe(name: str, space: gym.Space, route: Route, frames: int, codes: int | None) -> Part:
    def part(kind: Any, dtype: Any, low: Any, high: Any) -> Part:
        shape = tuple(space.shape or ())
        low, high = (np.broadcast_to(np.asarray(bound, np.float64), shape) for bound in (low, high))
        return Part(kind, shape, np.dtype(dtype), low, high, frames, route, standardize=route[:1] != (MASK_KEY,))

    match space:
        case gym.spaces.Discrete():
            return part("category", np.int64, space.start, int(space.start) + int(space.n) - 1)
        case gym.spaces.MultiDiscrete():
            return part("category", np.int64, space.start, np.add(space.start, space.nvec) - 1)
        case gym.spaces.MultiBinary():
            return part("vector", np.uint8, 0, 1)
        case gym.spaces.Box() if codes:
            return part("category", np.uint8 if space.dtype == np.uint8 else np.int64, 0, codes - 1)
        case gym.spaces.Box():
            is_image = len(space.shape) in (2, 3) and sorted(space.shape)[-2] >= _SMALLEST_IMAGE_SIDE
            dtype = np.uint8 if space.dtype in (np.uint8, np.bool_) else np.float32
            return part("image" if is_image else "vector", dtype, space.low, space.high)
    raise SettingError(
        "env.id",
        f"the observation '{name}' is a {type(space).__name__}, which no network reads. "
        "List the entries to keep in env.observation_keys.",
    )
