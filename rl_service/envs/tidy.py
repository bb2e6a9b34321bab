"""Makes an env as people write them behave as Gymnasium's own do, or says why it cannot."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rl_service.envs.masks import MASK_KEY
from rl_service.errors import InputError

_OLD_RESET = (
    "reset() follows the old Gym. Write it as `def reset(self, *, seed=None, options=None)`, "
    "call `super().reset(seed=seed)`, and return `observation, info`."
)
_OLD_STEP = (
    "step() returns 4 values, as in the old Gym. Return `observation, reward, terminated, truncated, info`: "
    "`done` becomes `terminated` at the task's end, and `truncated` at a time limit."
)


class Tidy(gym.Wrapper[Any, Any, Any, Any]):
    """Nothing that passes through it is shared with the env, which may fill the same arrays again and again."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        try:
            result: Any = self.env.reset(seed=seed, options=options)
        except TypeError as error:
            if "reset() got an unexpected keyword argument" in str(error):
                raise InputError(_OLD_RESET) from error
            raise
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
            raise InputError(_OLD_RESET)
        return _copy(result[0]), _copy_info(result[1])

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            observation, reward, terminated, truncated, info = self.env.step(_copy(action))
        except ValueError as error:
            # Gymnasium's time limit may be the one to unpack it.
            if "expected 5, got 4" in str(error):
                raise InputError(_OLD_STEP) from error
            raise
        if type(reward) is not float:
            reward = _one(reward, "reward", float)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated, truncated = _one(terminated, "terminated", bool), _one(truncated, "truncated", bool)
        return _copy(observation), reward, terminated, truncated, _copy_info(info)


def check_class(creator: Any) -> None:
    """Before it is built, since Gymnasium's own complaint names no cure."""
    if not inspect.isclass(creator) or issubclass(creator, gym.Env | gym.vector.VectorEnv):
        return
    packages = {base.__module__.partition(".")[0] for base in creator.__mro__}
    if "pettingzoo" in packages:
        raise InputError(f"{creator.__name__} has several agents. Wrap it in a gymnasium.Env that plays the others.")
    origin = "derives from the old gym.Env" if "gym" in packages else "is no gymnasium.Env"
    raise InputError(
        f"{creator.__name__} {origin}. Use `import gymnasium as gym` and subclass gym.Env, with a reset() that "
        "returns `observation, info` and a step() that returns `observation, reward, terminated, truncated, info`."
    )


def _one[T: (float, bool)](value: Any, name: str, kind: type[T]) -> T:
    if isinstance(value, int | float | np.number | np.bool_):
        return kind(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"step() must return one {name}, not {value!r:.200}")
    return kind(array.item())


def _copy(value: Any) -> Any:
    if type(value) is np.ndarray:
        return value.copy()
    if isinstance(value, int | float | str | np.generic):
        return value
    if isinstance(value, dict):
        return {key: _copy(entry) for key, entry in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(_copy, value))
    return np.asarray(value).copy() if hasattr(value, "__array__") else value


def _copy_info(info: Any) -> dict[str, Any]:
    if not info:
        return {}
    return {
        key: _copy(value) if type(value) is np.ndarray or key in (MASK_KEY, "episode_metrics") else value
        for key, value in info.items()
    }
