"""Builds one env from its settings."""

import dataclasses
import importlib
import logging
import sys
import warnings
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from rl_service import credentials, plugins
from rl_service.envs.guard import Guarded
from rl_service.envs.masks import find_mask
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces, describe_parts
from rl_service.envs.watchdog import watchdog
from rl_service.errors import InputError, SettingError, exit_as_error, suggest

# Importing these registers their ids.
_FAMILIES = {"ale/": "ale_py", "vizdoom": "vizdoom.gymnasium_wrapper", "minigrid-": "minigrid"}
_OUR_WRAPPERS = {"PickSkills": "rl_service.envs.skills:PickSkills"}
_ATARI = {"entry_point": "rl_service.envs.atari:Atari", "vector_entry_point": "rl_service.envs.atari:BatchedAtari"}


def find_spec(env_id: str) -> EnvSpec:
    if plugins.is_plugin(env_id):
        return EnvSpec("Plugin-v0", entry_point=plugins.load(env_id))
    module, _, name = env_id.rpartition(":")
    module = module or next((m for prefix, m in _FAMILIES.items() if name.lower().startswith(prefix)), "")
    try:
        if module:
            with plugins.among_files():
                importlib.import_module(module)
    except ImportError as error:
        raise SettingError("env.id", f"{env_id} needs a package that is missing: {error}") from error
    known = {key.lower(): spec for key, spec in gym.registry.items()}
    if name.lower() not in known:
        raise SettingError("env.id", f"unknown env '{env_id}'. {suggest(name, gym.registry)}")
    spec = known[name.lower()]
    return dataclasses.replace(spec, **_ATARI) if spec.namespace == "ALE" else spec  # type: ignore[arg-type]


def make_env(settings: EnvSettings, render: bool = False) -> gym.Env:
    watchdog.watch(settings.step_timeout_s)
    if not any(":" in part.id for part in settings.wrappers) and ":" not in settings.id:
        return _build(settings, render)
    try:
        with plugins.among_files():
            return Guarded(_build(settings, render))
    except SystemExit as error:
        raise exit_as_error(error, "the env") from error


def _build(settings: EnvSettings, render: bool) -> gym.Env:
    spec = find_spec(settings.id)
    if "mujoco" in str(spec.entry_point):
        log_mujoco_warnings()
    kwargs: dict[str, Any] = env_kwargs(settings) | ({"render_mode": "rgb_array"} if render else {})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        env = gym.make(spec, disable_env_checker=True, **kwargs)
    if _is_instance(env, "vizdoom.gymnasium_wrapper.base_gymnasium_env", "VizdoomEnv"):
        from rl_service.envs.doom_engine import StockDoom

        env = StockDoom(env)
    for wrapper in settings.wrappers:
        env = _find_wrapper(wrapper.id)(env, **credentials.reveal(wrapper.kwargs))
    return env


def env_kwargs(settings: EnvSettings) -> dict[str, Any]:
    limit = settings.max_episode_steps
    return credentials.reveal(settings.kwargs) | ({"max_episode_steps": limit} if limit else {})


def describe(env: gym.Env, settings: EnvSettings) -> Spaces:
    """This may reset the env and take a step, to look for an action mask."""
    is_ours = not settings.wrappers and type(env.unwrapped).__module__.startswith("rl_service.")
    mask = find_mask(env) if settings.action_mask and not is_ours else None
    minigrid = _is_instance(env, "minigrid.minigrid_env", "MiniGridEnv")
    rendered = any("RGB" in wrapper.id for wrapper in settings.wrappers)
    parts = describe_parts(env.observation_space, settings, minigrid and not rendered)
    return Spaces(parts, env.action_space, _attribute(env, "_max_episode_steps"), _attribute(env, "noop_action"), mask)


def probe_spaces(settings: EnvSettings) -> Spaces:
    with make_env(settings) as env:
        return describe(env, settings)


def _is_instance(env: gym.Env, module: str, name: str) -> bool:
    """Imports nothing: if the module is not loaded, no env can be of its class."""
    return module in sys.modules and isinstance(env.unwrapped, getattr(sys.modules[module], name))


def _attribute(env: gym.Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def _find_wrapper(name: str) -> Any:
    if ":" in name or name in _OUR_WRAPPERS:
        return plugins.load(_OUR_WRAPPERS.get(name, name))
    if name not in gym.wrappers.__all__:
        raise InputError(f"unknown wrapper '{name}'. {suggest(name, [*gym.wrappers.__all__, *_OUR_WRAPPERS])}")
    return getattr(gym.wrappers, name)


def log_mujoco_warnings() -> None:
    """MuJoCo's own handler leaves MUJOCO_LOG.TXT in the working folder."""
    import mujoco

    mujoco.set_mju_user_warning(logging.getLogger("mujoco").info)
