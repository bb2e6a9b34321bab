"""Chooses a trial's snapshot by the score that was logged with it."""

import math
from typing import NamedTuple

from rl_service.errors import InputError, suggest
from rl_service.store.checkpoints import Snapshots
from rl_service.store.folder import TrialFolder

_SIGNS = {"best": 1, "lowest": -1}


class Choice(NamedTuple):
    step: int | None
    note: str = ""
    """A warning that belongs beside any score of this snapshot."""


def choose_snapshot(folder: TrialFolder, step: int | str | None) -> Choice:
    """`step` is a number of env steps, `best`, `best:METRIC` or `lowest:METRIC`. Of equals, the latest is taken."""
    if not isinstance(step, str):
        return Choice(step)
    rule, _, metric = step.partition(":")
    if (rule := rule.lower()) not in _SIGNS or (rule == "lowest" and not metric):
        raise InputError(f"the step should be a whole number, best, best:METRIC or lowest:METRIC, not '{step}'")
    metric, snapshots = metric or "eval/task_return", Snapshots(folder)
    snapshots.choose()
    steps = snapshots.steps()
    rows = [row for row in folder.rows() if row["env_steps"] in steps]
    scored = [row for row in rows if not math.isnan(row.get(metric, math.nan))]
    if not scored:
        raise InputError(f"no snapshot has a value of '{metric}'. {suggest(metric, set().union(*rows))}")
    best = max(reversed(scored), key=lambda row: _SIGNS[rule] * row[metric])
    return Choice(
        int(best["env_steps"]),
        f"Step {best['env_steps']:,} has the {'highest' if rule == 'best' else rule} {metric} of {len(scored)} "
        f"snapshots, {best[metric]:.4g}. That score was selected, so it flatters the policy. Quote one from fresh "
        "episodes.",
    )
