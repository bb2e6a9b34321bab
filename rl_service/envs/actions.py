"""Any action space as one flat row of numbers: first its choices, then its amounts."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from rl_service.envs.leaves import Route, leaves_of, name_of
from rl_service.errors import SettingError

# Some envs write the largest float where they mean no bound.
_AS_GOOD_AS_INFINITE = 1e30


@dataclass(frozen=True, eq=False)
class Control:
    """One entry of a Dict or Tuple of actions, or a simple space as a whole."""

    route: Route
    space: Any
    columns: slice


class ActionLayout:
    def __init__(self, space: gym.Space[Any]) -> None:
        self.space = space
        self.is_nested = isinstance(space, gym.spaces.Dict | gym.spaces.Tuple)
        self.is_row_shaped = isinstance(space, Discrete | MultiDiscrete | Box)
        """Whether the env takes the row as it is, in the space's shape."""
        self.controls: dict[str, Control] = {}
        self.sizes: list[int] = []
        """How many options each choice has."""
        self.starts: list[int] = []
        bounds = [np.empty((2, 0))]
        column = 0
        for route, leaf in sorted(leaves_of(space), key=lambda pair: isinstance(pair[1], Box)):
            count = math.prod(leaf.shape or ())
            self.controls[name_of(route)] = Control(route, leaf, slice(column, column + count))
            column += count
            match leaf:
                case Discrete() | MultiDiscrete():
                    self.sizes += np.ravel(leaf.n if isinstance(leaf, Discrete) else leaf.nvec).tolist()
                    self.starts += np.ravel(leaf.start).tolist()
                case MultiBinary():
                    self.sizes += [2] * count
                    self.starts += [0] * count
                case Box() if np.issubdtype(leaf.dtype, np.floating):
                    bounds.append(np.stack([leaf.low.ravel(), leaf.high.ravel()]))
                case Box():
                    raise SettingError("env.id", "a Box of whole-number actions must be declared as MultiDiscrete")
                case _:
                    raise SettingError(
                        "env.id",
                        f"no network gives actions of the kind {type(leaf).__name__}. "
                        "Declare them as Discrete, MultiDiscrete, MultiBinary or Box, or a Dict or Tuple of those.",
                    )
        table = np.concatenate(bounds, 1)
        self.low, self.high = np.where(np.abs(table) < _AS_GOOD_AS_INFINITE, table, np.copysign(np.inf, table))

    @property
    def num_amounts(self) -> int:
        return len(self.low)

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())

    def for_each_env(self, actions: np.ndarray) -> Any:
        """From what `Actions.to_env` gives, to what each env's `step` takes."""
        if not self.is_row_shaped:
            return [self.unpack(row) for row in actions]
        return actions.tolist() if actions.ndim == 1 and actions.dtype == np.int64 else actions

    def unpack(self, row: np.ndarray) -> Any:
        """One env's action, in the form and the types that its space declares."""

        def build(space: gym.Space[Any], route: Route) -> Any:
            if isinstance(space, gym.spaces.Dict):
                return {key: build(entry, (*route, key)) for key, entry in space.items()}
            if isinstance(space, gym.spaces.Tuple):
                return tuple(build(entry, (*route, i)) for i, entry in enumerate(space))
            values = row[self.controls[name_of(route)].columns]
            if isinstance(space, Box):
                # A bound that float32 cannot hold was rounded, perhaps outwards.
                return values.reshape(space.shape).astype(space.dtype).clip(space.low, space.high)
            return int(values[0]) if isinstance(space, Discrete) else values.reshape(space.shape).astype(space.dtype)

        return build(self.space, ())
