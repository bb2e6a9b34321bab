"""Finds an algorithm's settings from its name in a spec."""

from typing import Any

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
from rl_service.errors import SettingError, suggest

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


def parse_algorithm(section: Any) -> AlgorithmSettings:
    if isinstance(section, AlgorithmSettings):
        return section
    if not isinstance(section, dict) or "name" not in section:
        raise SettingError((), f"needs a name, as in {{name: ppo}}. {suggest('', ALGORITHMS)}")
    name = str(section["name"]).lower()
    if name not in ALGORITHMS:
        raise SettingError("name", f"unknown algorithm '{section['name']}'. {suggest(name, ALGORITHMS)}")
    return ALGORITHMS[name].model_validate(section | {"name": name})
