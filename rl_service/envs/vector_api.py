"""What the many kinds of Gymnasium vector env have in common, and one copy of such an env as an ordinary one."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from rl_service.errors import InputError

type VectorEnv = gym.vector.VectorEnv[Any, Any, Any]

# The second of each pair is the name before Gymnasium 1.0.
FINAL_OBS = ("final_obs", "final_observation")


def autoreset_mode(envs: VectorEnv) -> AutoresetMode:
    given = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    return AutoresetMode(given or AutoresetMode.NEXT_STEP)


def restarts_some(envs: VectorEnv) -> bool:
    """Whether it takes `options={"reset_mask": ...}`. One that does not would restart every copy, in silence."""
    if autoreset_mode(envs) is AutoresetMode.DISABLED:
        return True
    kind = type(envs.unwrapped)
    methods = (inspect.unwrap(getattr(kind, name)) for name in ("reset", "reset_async") if hasattr(kind, name))
    return any("reset_mask" in getattr(getattr(method, "__code__", None), "co_consts", ()) for method in methods)


def layers_of(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the env itself, through a vector env if there is one."""
    while env is not None:
        yield env
        inner = vars(env).get("envs") if isinstance(env, gym.vector.SyncVectorEnv | OneOfVector) else None
        env = env.env if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else inner
        env = env[0] if isinstance(env, list) else env


def observation_of(observations: Any, space: gym.Space[Any], env: int) -> Any:
    if isinstance(observations, np.ndarray) and observations.dtype == object:
        return observations[env]
    if isinstance(space, gym.spaces.Dict) and isinstance(observations, Mapping):
        return {key: observation_of(observations[key], entry, env) for key, entry in space.items()}
    if isinstance(space, gym.spaces.Tuple) and isinstance(observations, tuple):
        return tuple(observation_of(*pair, env) for pair in zip(observations, space, strict=True))
    return observations[env]


def info_of(info: Any, env: int) -> dict[str, Any]:
    """One env's own `info`. Beside each column, `_name` may say which envs have a value."""
    if not isinstance(info, Mapping):
        return dict(info[env] or {})
    own = {}
    for key, column in info.items():
        is_mask = str(key).startswith("_") and key[1:] in info
        if is_mask or key in (*FINAL_OBS, "final_info") or (f"_{key}" in info and not info[f"_{key}"][env]):
            continue
        if isinstance(column, Mapping):
            own[key] = info_of(column, env)
        else:
            own[key] = column[env] if isinstance(column, list | tuple) or np.ndim(column) else column
    return own


def ending_of(envs: VectorEnv, info: Any, env: int) -> tuple[Any, dict[str, Any]] | None:
    """The last observation and `info` of an env that has restarted within its step, or None if it has not."""
    # A list of infos is what Gymnasium's DictInfoToList gives.
    holder = info if isinstance(info, Mapping) else {key: {env: value} for key, value in info[env].items()}
    key = next((key for key in FINAL_OBS if key in holder), None)
    if key is None:
        if autoreset_mode(envs) is AutoresetMode.SAME_STEP:
            raise InputError("a vector env in same-step mode must put each last observation in info['final_obs']")
        return None
    if holder is not info:
        return holder[key][env], dict(info[env].get("final_info", info[env]))
    last_info = info_of(info.get("final_info", info), env)
    return observation_of(info[key], envs.single_observation_space, env), last_info


class OneOfVector(gym.Env[Any, Any]):
    """For wrappers, videos and checks, and for a vector env that cannot restart one copy without the others."""

    def __init__(self, envs: VectorEnv, limit: int | None = None) -> None:
        """`limit` is the time limit that the vector env was given."""
        self.envs = envs
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space
        self.metadata, self.render_mode = dict(envs.metadata), envs.render_mode
        if limit := getattr(envs.unwrapped, "max_episode_steps", None) or limit:
            self._max_episode_steps = limit
        if masker := next((layer for layer in layers_of(envs) if hasattr(layer, "action_masks")), None):
            is_batched = isinstance(masker, gym.vector.VectorEnv)
            self.action_masks = lambda: masker.action_masks()[0] if is_batched else masker.action_masks()
        self._restarted: tuple[Any, dict[str, Any]] | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        restarted, self._restarted = self._restarted, None
        if restarted and seed is None and not options:
            return restarted
        return self._own(*self.envs.reset(seed=seed, options=options))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = concatenate(self.action_space, [action], create_empty_array(self.action_space, 1))
        observations, rewards, terminated, truncated, info = self.envs.step(actions)
        seen = self._own(observations, info)
        if (terminated[0] or truncated[0]) and (ending := ending_of(self.envs, info, 0)):
            self._restarted, seen = seen, ending
        return seen[0], rewards[0], bool(terminated[0]), bool(truncated[0]), seen[1]

    def render(self) -> Any:
        frames: Any = self.envs.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.envs.close()

    def _own(self, observations: Any, info: Any) -> tuple[Any, dict[str, Any]]:
        return observation_of(observations, self.observation_space, 0), info_of(info, 0)
