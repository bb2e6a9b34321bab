"""Finds a reward's class from its name in a spec."""

import pkgutil
from typing import Any

from pydantic import ValidationError

from rl_service import plugins
from rl_service.errors import InputError, SettingError, suggest
from rl_service.rewards.base import Bonus, Reward, RewardSettings
from rl_service.settings import first_fault

type RewardSections = dict[str, dict[str, Any]]
"""Each reward's settings as plain data, by its name in the spec."""

BUILT_IN = {
    "task": "task:Task",
    "smirl": "smirl:SMiRL",
    "icm": "icm:ICM",
    "rnd": "rnd:RND",
    "count": "count:Count",
    "episodic_count": "episodic_count:EpisodicCount",
    "fact_count": "fact_count:FactCount",
    "noveld": "noveld:NovelD",
    "e3b": "e3b:E3B",
    "re3": "re3:RE3",
    "disagreement": "disagreement:Disagreement",
    "diayn": "diayn:DIAYN",
    "metra": "metra:METRA",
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
    given: dict[str, Any] = {}
    for key, section in sections.items():
        if metric_name(key) in map(metric_name, given):
            raise SettingError((key,), f"two rewards would both be logged as '{metric_name(key)}'")
        given[key] = {} if section is None else section
    _add_factors(given)
    _balance_by_default(given)
    return dict(sorted((_normal(key), _validate(key, section).as_data()) for key, section in given.items()))


def _normal(key: str) -> str:
    return key if ":" in key else key.lower()


def _validate(key: str, section: Any) -> RewardSettings:
    try:
        return reward_class(_normal(key)).Settings.model_validate(section)
    except ValidationError as error:
        raise first_fault(error).within(key) from error
    except InputError as error:
        raise SettingError((key,), str(error)) from error


def _add_factors(given: dict[str, Any]) -> None:
    """A factor need not be listed, and is not paid by itself unless it is given a weight."""
    for key in list(given):
        if not (times := _validate(key, given[key]).times):
            continue
        factor = next((other for other in given if metric_name(other) == metric_name(times)), times)
        if factor not in given and factor.lower() not in BUILT_IN:
            hint = f"{suggest(factor, [*given, *BUILT_IN])} List a reward of your own beside this one."
            raise SettingError((key, "times"), f"unknown reward '{factor}'. {hint}")
        if _validate(factor, given.setdefault(factor, {})).times:
            raise SettingError((key, "times"), f"{factor} has a factor itself. A product has two different rewards.")
        given[key], given[factor] = given[key] | {"times": _normal(factor)}, {"weight": 0} | given[factor]


def _balance_by_default(given: dict[str, Any]) -> None:
    paid = {_normal(key): key for key, section in given.items() if _validate(key, section).weight}
    if task := paid.get("task"):
        for key in (key for name, key in paid.items() if issubclass(reward_class(name), Bonus)):
            given[key] = {"normalize": "balance"} | given[key]
        if any(_validate(key, given[key]).normalize == "balance" for key in paid.values()):
            given[task] = {"normalize": "balance"} | given[task]
