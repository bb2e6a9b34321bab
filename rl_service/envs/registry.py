"""Finds what an env's id stands for."""

import dataclasses
import importlib
import importlib.metadata
import importlib.util
import io
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from rl_service import plugins
from rl_service.errors import SettingError, suggest

# Importing these registers their ids.
_FAMILIES = {"ale/": "ale_py", "vizdoom": "vizdoom.gymnasium_wrapper", "minigrid-": "minigrid", "babyai-": "minigrid"}
_OTHER_PACKAGES = ("popgym", "gymnasium_robotics", "shimmy")
# Where packages offered their envs until Gymnasium 1.0, and some still do.
_ENTRY_POINT_GROUPS = ("gymnasium.envs", "gymnasium.envs.__root__")
_ATARI: dict[str, Any] = {
    "entry_point": "rl_service.envs.atari:Atari",
    "vector_entry_point": "rl_service.envs.atari:BatchedAtari",
}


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
    if module and not _registered(name) and callable(creator := getattr(sys.modules[module], name, None)):
        return EnvSpec("Plugin-v0", entry_point=creator)
    registrars = _registrars(name)
    while not (spec := _registered(name)):
        if (register := next(registrars, None)) is None:
            hint = "" if module else " If a package provides it, write package:Id."
            raise SettingError("env.id", f"unknown env '{env_id}'. {suggest(name, gym.registry)}{hint}")
        # A package that is broken or talkative may have nothing to do with this env.
        with suppress(Exception), warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            register()
    return dataclasses.replace(spec, **_ATARI) if spec.namespace == "ALE" else spec


def _registered(name: str) -> EnvSpec | None:
    return gym.registry.get(name) or next((s for key, s in gym.registry.items() if key.lower() == name.lower()), None)


def _registrars(name: str) -> Iterator[Callable[[], object]]:
    """Imports take seconds, so those of a package whose name begins like the id come first."""
    found: dict[str, Callable[[], object]] = {
        package: lambda package=package: importlib.import_module(package)  # type: ignore[misc]
        for package in _OTHER_PACKAGES
        if importlib.util.find_spec(package)
    }
    for group in _ENTRY_POINT_GROUPS:
        for entry in importlib.metadata.entry_points(group=group):
            found[entry.module] = lambda entry=entry: entry.load()()  # type: ignore[misc]
    for package in sorted(found, key=lambda package: not package.startswith(name[:5].lower())):
        yield found[package]
