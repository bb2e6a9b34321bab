"""Finds an algorithm's settings and its Learner from its name in a spec."""

import pkgutil
from typing import Any

from rl_service import plugins
from rl_service.algorithms.online.settings import FHTDSettings, QLearningSettings, TabularFHQSettings, TDSettings
from rl_service.algorithms.settings import (
    AlgorithmSettings,
    ControlSettings,
    DQNSettings,
    FHQSettings,
    PPOSettings,
    SACSettings,
    TRPOSettings,
)
from rl_service.errors import InputError, SettingError, suggest

ALGORITHMS: dict[str, type[AlgorithmSettings]] = {
    "ppo": PPOSettings,
    "trpo": TRPOSettings,
    "dqn": DQNSettings,
    "fhq": FHQSettings,
    "sac": SACSettings,
    "td": TDSettings,
    "fhtd": FHTDSettings,
    "q_learning": QLearningSettings,
    "tabular_fhq": TabularFHQSettings,
    "random": ControlSettings,
    "noop": ControlSettings,
}
_LEARNERS = {
    "ppo": "ppo:PPO",
    "trpo": "trpo:TRPO",
    "dqn": "dqn:DQN",
    "fhq": "fhq:FHQ",
    "sac": "sac:SAC",
    "random": "controls:Control",
    "noop": "controls:Control",
}


def learner_class(name: str) -> Any:
    """The subclass of ArrayLearner. Unlike the settings of a built-in algorithm, it needs Ray."""
    if ":" not in name:
        return pkgutil.resolve_name(f"{__package__}.{_LEARNERS[name]}")
    found = plugins.load(name)
    settings = getattr(found, "Settings", None)
    if not (isinstance(settings, type) and issubclass(settings, AlgorithmSettings) and hasattr(found, "Agent")):
        raise InputError(f"{name} must be a subclass of OnPolicyLearner, or of ReplayLearner with an Agent")
    return found


def settings_class(name: str) -> type[AlgorithmSettings]:
    if ":" not in name and name not in ALGORITHMS:
        raise SettingError("name", f"unknown algorithm '{name}'. {suggest(name, ALGORITHMS)}")
    try:
        return ALGORITHMS.get(name) or learner_class(name).Settings
    except InputError as error:
        raise SettingError("name", str(error)) from error


def parse_algorithm(section: Any) -> AlgorithmSettings:
    if isinstance(section, AlgorithmSettings):
        return section
    if not isinstance(section, dict) or "name" not in section:
        raise SettingError((), f"needs a name, as in {{name: ppo}}. {suggest('', ALGORITHMS)}")
    name = given if ":" in (given := str(section["name"])) else given.lower()
    return settings_class(name).model_validate(section | {"name": name})
