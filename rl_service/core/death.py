"""Tells the two ways in which an episode terminates apart, since only one of them is to be feared."""

from collections.abc import Mapping
from typing import Literal

type Goal = Literal["ends", "pays"]
"""An episode is a success if it terminates, or if it terminates with a positive reward."""


def success_at(goal: Goal | None, terminated: bool, last_reward: float) -> dict[str, float]:
    """The metric that an env with a known goal leaves out."""
    return {"success": float(terminated and (goal == "ends" or last_reward > 0))} if goal else {}


def is_success(metrics: Mapping[str, float], last_reward: float, best_earlier_reward: float) -> bool:
    """The env's own word counts. Without it, an ending is a success if it paid more than any step before it.

    `best_earlier_reward` is minus infinity for an episode of one step, which must then pay more than 0.
    """
    if "success" in metrics:
        return bool(metrics["success"])
    return last_reward > (0 if best_earlier_reward == float("-inf") else best_earlier_reward)
