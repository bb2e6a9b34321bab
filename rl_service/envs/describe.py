"""Finds the spaces of an env that has been built, and whether its first step keeps to them."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl_service.envs.build import Env, is_instance
from rl_service.envs.goals import goal_of
from rl_service.envs.masks import find_mask
from rl_service.envs.reading import describe_parts, entries_of, is_text
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces
from rl_service.envs.vector_api import layers_of
from rl_service.errors import InputError


def describe(env: Env, settings: EnvSettings) -> Spaces:
    """This may reset the env and take a step, to look for an action mask."""
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise InputError(f"{settings.id} needs an {name} from gymnasium.spaces. The old gym.spaces will not do.")
    parts = describe_parts(env.observation_space, settings, holds_minigrid_codes(env, settings))
    texts = tuple(name for name, (_, space) in entries_of(env.observation_space, settings).items() if is_text(space))
    is_ours = not settings.wrappers and str(getattr(env.unwrapped.spec, "entry_point", "")).startswith("rl_service.")
    mask = find_mask(env) if settings.action_mask and not is_ours else None
    limit, noop = _attribute(env, "_max_episode_steps"), _attribute(env, "noop_action")
    return Spaces(parts, env.action_space, limit, noop, mask, texts, goal_of(settings.id))


def holds_minigrid_codes(env: Env, settings: EnvSettings) -> bool:
    is_pooled = any(getattr(layer, "is_minigrid", False) for layer in layers_of(env))
    is_minigrid = is_pooled or is_instance(env, "minigrid.minigrid_env", "MiniGridEnv")
    return is_minigrid and not any("RGB" in wrapper.id for wrapper in settings.wrappers)


def check_first_step(env: Env, spaces: Spaces, name: str) -> dict[str, Any]:
    """Returns the step's `info`."""
    observation, info = env.reset(seed=0)
    _check_observation(observation, spaces, f"{name}: reset()")
    env.action_space.seed(0)
    mask = spaces.mask
    action = mask.first_allowed(mask.read(env, observation, info)) if mask else env.action_space.sample()
    observation, _, _, _, info = env.step(action)
    _check_observation(observation, spaces, f"{name}: step()")
    return info


def _check_observation(observation: Any, spaces: Spaces, source: str) -> None:
    for name, part in spaces.parts.items():
        try:
            value = np.asarray(part.pick(observation), np.float64)
        except LookupError, TypeError, ValueError:
            raise InputError(f"{source} returned no numbers for '{name}', which its space declares") from None
        if value.shape != part.shape:
            raise InputError(f"{source} returned '{name}' with shape {value.shape}, and its space has {part.shape}")
        slack = 1e-5 * (1 + np.abs(value))
        outside = ~((value >= part.low - slack) & (value <= part.high + slack))
        if part.dtype.kind != "f":
            outside |= value % 1 != 0
        if outside.any():
            bounds = f"[{part.low[outside][0]:g}, {part.high[outside][0]:g}], {part.dtype}"
            raise InputError(f"{source} returned {value[outside][0]:g} in '{name}', outside its space ({bounds})")


def _attribute(env: Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
