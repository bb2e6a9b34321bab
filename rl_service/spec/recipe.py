"""All that decides what a trial learns, by name, so that two trials can be compared and the difference told."""

import functools
import hashlib
import re
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from rl_service import credentials
from rl_service.envs import behaviour_version
from rl_service.envs.settings import EnvSettings
from rl_service.rewards.registry import reward_class
from rl_service.spec.gather import version_of
from rl_service.spec.model import Evaluation, TrialSettings

type Recipe = dict[str, str]

SOURCE = "its source's "
"""Comes before each entry of the trial that `start_from.spec` names."""
WEIGHTS = "start_from.weights"
OUR_SIMULATORS = ("gymnasium", "mujoco", "vizdoom", "ale_py", "Box2D")
"""A new release of rl-service may bring new ones, so their versions are treated like our own behaviour's."""
# The other resources only say what to reserve.
_RESOURCES_THAT_CHANGE_RESULTS = {"num_env_runners", "num_envs_per_env_runner", "num_learners", "sample_while_learning"}
# By words in an env's id or entry point.
_PROVIDERS = {
    r" gymnasium\.": "gymnasium",
    r"mujoco|envs\.humanoid": "mujoco",
    r"doom": "vizdoom",
    r"^ale/|envs\.atari": "ale_py",
    r"box2d": "Box2D",
    r"^(minigrid|babyai)-": "minigrid",
    r" envpool$": "envpool",
}


def recipe_of(settings: TrialSettings, marks: Recipe) -> Recipe:
    """`marks` stand for the user's files and packages. The trial's files must be active."""
    packages = {f"package {name}": version_of(name) for name in _providers(settings.env)}
    return settings_entries(settings) | marks | {k: v for k, v in packages.items() if v} | _behaviours(settings)


def settings_entries(settings: TrialSettings) -> Recipe:
    """Defaults are left out, so a new setting changes nothing."""
    sections = {
        "env": _env_data(settings.env),
        "algorithm": settings.algorithm.as_data(exclude_defaults=True),
        "resources": settings.resources.model_dump(include=_RESOURCES_THAT_CHANGE_RESULTS, exclude_defaults=True),
    }
    sections |= {f"rewards.{name}": s.as_data(exclude_defaults=True) for name, s in settings.reward_settings().items()}
    if settings.start_from:
        sections["start_from"] = settings.start_from.model_dump(exclude_defaults=True, exclude={"spec", "variant"})
    entries = {name: text for section, values in sections.items() for name, text in _flatten(section, values)}
    entries["rewards"] = ", ".join(settings.rewards)
    # Runs that stop after some episodes sit idle until the others have caught up.
    return entries | ({"the unit of stop": "episodes"} if settings.stop.episodes else {})


def evaluation_entries(evaluation: Evaluation) -> Recipe:
    """What decides the values that an evaluation gives. Its other settings say when to evaluate and whether to film."""
    values = {"episodes": str(evaluation.episodes), "explore": str(evaluation.explore).lower()}
    entries = {f"evaluation.{name}": text for name, text in values.items()}
    return entries | (dict(_flatten("evaluation.env", _env_data(evaluation.env))) if evaluation.env else {})


def _env_data(settings: EnvSettings) -> dict[str, Any]:
    env = settings.as_data(exclude_defaults=True)
    env.pop("step_timeout_s", None)
    return env | {"id": env["id"] if ":" in env["id"] else env["id"].lower()}


def with_weights(recipe: Recipe, weights: str) -> Recipe:
    """What counts is the snapshot that `start_from.run` chose, and not how it was named."""
    return {e: text for e, text in recipe.items() if e not in ("start_from.run", "start_from.step")} | {
        WEIGHTS: weights
    }


def is_behaviour(entry: str) -> bool:
    """Whether it changes with rl-service itself, and not by anything that the user does."""
    name = entry.replace(SOURCE, "")
    return name.startswith("behaviour ") or name.removeprefix("package ") in OUR_SIMULATORS


def differing(old: Recipe, new: Recipe) -> list[str]:
    return sorted(entry for entry in old.keys() | new.keys() if old.get(entry) != new.get(entry))


def describe_change(entry: str, old: str | None, new: str | None) -> str:
    name = entry.replace(SOURCE, "")
    if name.startswith(("file ", "variable ", "missing ")) or "hidden:" in f"{old}{new}":
        return f"{entry} {'has changed' if old and new else 'is new' if new else 'is gone'}"
    absent = "1" if name.startswith("behaviour version") else "absent" if " " in name else "the default"
    return f"{entry} has changed from {old or absent:.60} to {new or absent:.60}"


def _providers(env: EnvSettings) -> list[str]:
    module, _, name = env.id.lower().rpartition(":")
    if module and not module.startswith(("gymnasium", "rl_service")):
        return []
    entry_point = next((spec.entry_point for key, spec in gym.registry.items() if key.lower() == name), "")
    words = f"{name} {entry_point} {getattr(env, 'backend', '')}"
    return [package for pattern, package in _PROVIDERS.items() if re.search(pattern, words)]


def _behaviours(settings: TrialSettings) -> Recipe:
    versions = {"the env": behaviour_version(settings.env.id), "the algorithm": settings.algorithm.version}
    versions |= {name: reward_class(name).version for name in settings.rewards}
    entries = {f"behaviour version of {name}": str(version) for name, version in versions.items() if version != 1}
    revisions = settings.algorithm.revisions(settings.rewards, is_warm=bool(settings.start_from))
    return entries | {f"behaviour '{name}'": "present" for name in revisions}


def _flatten(prefix: str, values: dict[Any, Any]) -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        name = f"{prefix}.{key}" if isinstance(key, str) and key.isidentifier() else f"{prefix}[{key!r}]"
        if isinstance(value, dict) and value:
            yield from _flatten(name, value)
        else:
            yield name, _exact_text(value)


def _exact_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(sorted(f"{key!r}: {_exact_text(entry)}" for key, entry in value.items())) + "}"
    if isinstance(value, list | tuple):
        return ("[{}]" if isinstance(value, list) else "({})").format(", ".join(map(_exact_text, value)))
    if isinstance(value, credentials.Secret) and value.was_in_clear:
        # It only looks like a credential, and may be the word that a game hides.
        return f"hidden:{slow_hash(repr(value.value))}"
    return repr(value)


@functools.cache
def slow_hash(text: str) -> str:
    """Costly to guess from, and too short to confirm a guess."""
    return hashlib.scrypt(text.encode(), salt=b"rl-service", n=2**14, r=8, p=1, dklen=3).hex()
