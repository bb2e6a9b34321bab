"""Builds one env, or a vector env, in this process."""

import functools
import inspect
import logging
import sys
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from rl_service import credentials, plugins
from rl_service.envs.guard import Guard, Guarded
from rl_service.envs.headless import load_triton_first
from rl_service.envs.pool import Pool
from rl_service.envs.registry import find_spec
from rl_service.envs.settings import EnvSettings
from rl_service.envs.tidy import Tidy, check_class
from rl_service.envs.vector_api import OneOfVector, VectorEnv
from rl_service.envs.watchdog import watchdog
from rl_service.errors import InputError, SettingError, suggest

type Env = gym.Env[Any, Any]

_OUR_WRAPPERS = {"PickSkills": "rl_service.envs.skills:PickSkills"}
# Their envs are known to be tidy, and some step so fast that tidying would show.
_TIDY_PACKAGES = ("rl_service.", "gymnasium.", "minigrid.", "vizdoom.")


def is_foreign(settings: EnvSettings) -> bool:
    """Whether the env or a wrapper is someone's own, of which nothing can be assumed."""
    return _has_foreign_core(settings) or any(":" in wrapper.id for wrapper in settings.wrappers)


def build(settings: EnvSettings, render: bool = False) -> Env:
    watchdog.watch(settings.step_timeout_s)
    foreign = is_foreign(settings)
    if foreign or render or "render_mode" in settings.kwargs:
        load_triton_first()
    if not foreign:
        return _wrapped(settings, render)
    with plugins.among_files():
        return Guarded(Guard()(lambda: _wrapped(settings, render)))


def build_vector(settings: EnvSettings, num_envs: int, render: bool = False) -> tuple[VectorEnv, int | None]:
    """Also returns the time limit, if the env cannot be asked to keep it."""
    watchdog.watch(settings.step_timeout_s)
    creator = vector_creator(settings)
    assert creator
    kwargs = vector_kwargs(settings)
    if "num_envs" in settings.kwargs:
        raise SettingError("env.kwargs.num_envs", "set resources.num_envs_per_env_runner instead")
    if not _takes(creator, "num_envs"):
        raise InputError(f"{settings.id} must take `num_envs`, since training and evaluation use different numbers")
    if render or is_foreign(settings):
        load_triton_first()
    limit = None if keeps_its_limit(settings) else kwargs.pop("max_episode_steps")
    kwargs |= {"render_mode": "rgb_array"} if render and _takes(creator, "render_mode") else {}
    with plugins.among_files(), warnings.catch_warnings(action="ignore"):
        envs = Guard()(lambda: creator(**kwargs | {"num_envs": num_envs}))
    if not isinstance(envs, gym.vector.VectorEnv) or envs.num_envs != num_envs:
        raise InputError(f"{settings.id} takes `num_envs`, so it must give a gymnasium.vector.VectorEnv of that many")
    return envs, limit


def keeps_its_limit(settings: EnvSettings) -> bool:
    """Whether a vector env can be given its time limit, or has none to keep."""
    creator = vector_creator(settings)
    assert creator
    name = "max_episode_steps"
    return name in inspect.signature(creator).parameters or name not in vector_kwargs(settings)


def vector_creator(settings: EnvSettings) -> Callable[..., Any] | None:
    """None for an ordinary env."""
    if settings.backend == "envpool":
        return functools.partial(Pool, settings.id)
    spec = find_spec(settings.id)
    if spec.vector_entry_point and (settings.backend == "vector" or not spec.entry_point):
        return _load(spec.vector_entry_point)
    if _has_foreign_core(settings):
        creator = _load(spec.entry_point)
        if inspect.isclass(creator):
            is_vector = issubclass(creator, gym.vector.VectorEnv)
        else:
            is_vector = "num_envs" in inspect.signature(creator).parameters
        if is_vector:
            return creator
    if settings.backend == "vector":
        raise SettingError("env.backend", f"{settings.id} is no vector env, and registers no vector_entry_point")
    return None


def env_kwargs(settings: EnvSettings) -> dict[str, Any]:
    limit = settings.max_episode_steps
    kwargs: dict[str, Any] = credentials.reveal(settings.kwargs)
    return kwargs | ({"max_episode_steps": limit} if limit else {})


def is_instance(env: Env, module: str, name: str) -> bool:
    """Imports nothing: if the module is not loaded, no env can be of its class."""
    return module in sys.modules and isinstance(env.unwrapped, getattr(sys.modules[module], name))


def log_mujoco_warnings() -> None:
    """MuJoCo's own handler leaves MUJOCO_LOG.TXT in the working folder."""
    import mujoco

    mujoco.set_mju_user_warning(logging.getLogger("mujoco").info)


def _wrapped(settings: EnvSettings, render: bool) -> Env:
    env = _one_of_vector(settings, render) if vector_creator(settings) else _ordinary(settings, render)
    # Innermost, since a wrapper such as FrameStackObservation keeps the arrays that it is given.
    env = Tidy(env) if _has_foreign_core(settings) else env
    for wrapper in settings.wrappers:
        env = _find_wrapper(wrapper.id)(env, **credentials.reveal(wrapper.kwargs))
    return Tidy(env) if any(":" in wrapper.id for wrapper in settings.wrappers) else env


def vector_kwargs(settings: EnvSettings) -> dict[str, Any]:
    if settings.backend == "envpool":
        return env_kwargs(settings)
    spec = find_spec(settings.id)
    limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
    return spec.kwargs | limit | env_kwargs(settings)


def _one_of_vector(settings: EnvSettings, render: bool) -> Env:
    envs, limit = build_vector(settings, 1, render)
    if limit:
        return gym.wrappers.TimeLimit(OneOfVector(envs), limit)
    return OneOfVector(envs, vector_kwargs(settings).get("max_episode_steps"))


def _ordinary(settings: EnvSettings, render: bool) -> Env:
    spec = find_spec(settings.id)
    creator = _load(spec.entry_point)
    check_class(creator)
    if "mujoco" in sys.modules:
        log_mujoco_warnings()
    is_told = render and _takes(creator, "render_mode")
    kwargs: dict[str, Any] = env_kwargs(settings) | ({"render_mode": "rgb_array"} if is_told else {})
    with warnings.catch_warnings(action="ignore"):
        env = gym.make(spec, disable_env_checker=True, **kwargs)
    if render and not is_told:
        env.unwrapped.render_mode = "rgb_array"
    if is_instance(env, "vizdoom.gymnasium_wrapper.base_gymnasium_env", "VizdoomEnv"):
        from rl_service.envs.doom_engine import StockDoom

        env = StockDoom(env)
    return env


def _has_foreign_core(settings: EnvSettings) -> bool:
    if settings.backend == "envpool":
        return False
    entry_point = find_spec(settings.id).entry_point
    return not (isinstance(entry_point, str) and entry_point.startswith(_TIDY_PACKAGES))


def _load(entry_point: Any) -> Callable[..., Any]:
    if not isinstance(entry_point, str):
        return entry_point
    with plugins.among_files(), warnings.catch_warnings(action="ignore"):
        return load_env_creator(entry_point)


def _takes(creator: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(creator).parameters
    return name in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _find_wrapper(name: str) -> Any:
    if ":" in name or name in _OUR_WRAPPERS:
        return plugins.load(_OUR_WRAPPERS.get(name, name))
    if name not in gym.wrappers.__all__:
        raise InputError(f"unknown wrapper '{name}'. {suggest(name, [*gym.wrappers.__all__, *_OUR_WRAPPERS])}")
    return getattr(gym.wrappers, name)
