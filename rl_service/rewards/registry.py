"""Finds a reward's class from its name in a spec."""

import pkgutil

from rl_service import plugins
from rl_service.errors import InputError, suggest
from rl_service.rewards.base import Reward

BUILT_IN = {
    "task": "task:Task",
    "smirl": "smirl:SMiRL",
    "icm": "icm:ICM",
    "rnd": "rnd:RND",
    "count": "count:Count",
    "diayn": "diayn:DIAYN",
}


def canonical_name(reference: str) -> str:
    return reference if ":" in reference else reference.lower()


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
