"""Finds a reward's class from its name in a spec."""

import pkgutil
from typing import Any

from pydantic import ValidationError

from rl_service import plugins
from rl_service.errors import InputError, SettingError, suggest
from rl_service.rewards.base import Reward
from rl_service.settings import first_fault

type RewardSections = dict[str, dict[str, Any]]
"""Each reward's settings as plain data, by its name in the spec."""

BUILT_IN = {
    "task": "task:Task",
    "smirl": "smirl:SMiRL",
    "icm": "icm:ICM",
    "rnd": "rnd:RND",
    "count": "count:Count",
    "diayn": "diayn:DIAYN",
}


def metric_name(reference: str) -> str:
    """`my_rewards.py:Height` is logged as `height`."""
    return reference.rpartition(":")[2].lower()


def reward_class(reference: str) -> type[Reward]:
    if ":" not in reference:
        if reference not in BUILT_IN:
            raise InputError(f"unknown reward. {suggest(reference, BUILT_IN)}")
        return pkgutil.resolve_name(f"rl_service.rewards.{BUILT_IN[reference]}")
    found = plugins.load(reference)
    if not (isinstance(found, type) and issubclass(found, Reward)):
        raise InputError(f"{reference} must be a subclass of rl_service.rewards.Reward")
    return found


def resolve_rewards(sections: Any) -> RewardSections:
    """Fills in defaults. The result is plain data, since the class of a user's reward cannot be pickled."""
    if not isinstance(sections, dict) or not sections:
        raise SettingError((), "should name at least one reward, as in {task: {}}")
    resolved: dict[str, Any] = {}
    for given, section in sections.items():
        name = given if ":" in given else given.lower()
        if metric_name(name) in map(metric_name, resolved):
            raise SettingError((given,), f"two rewards would both be logged as '{metric_name(name)}'")
        try:
            settings = reward_class(name).Settings.model_validate({} if section is None else section)
        except ValidationError as error:
            raise first_fault(error).within(given) from error
        except InputError as error:
            raise SettingError((given,), str(error)) from error
        resolved[name] = settings.as_data()
    return dict(sorted(resolved.items()))
