"""How far a folder has got towards a trial's present budget, which may not be the one that it last ran with."""

from typing import NamedTuple

from rl_service.spec.trial import Trial
from rl_service.store.folder import Row, Status, TrialFolder, training_seconds


class Standing(NamedTuple):
    state: str
    """`finished` only if the folder holds the result at this very budget."""
    last_step: int | None
    """Where that result was measured."""
    is_past: bool
    """Whether training has gone on beyond the budget."""
    status: Status
    rows: list[Row]

    @property
    def is_complete(self) -> bool:
        return self.state in ("finished", "stopped early")

    @property
    def is_of_use(self) -> bool:
        """Whether it has the result, or can still get it."""
        return self.is_complete or not self.is_past


def is_evaluated(row: Row) -> bool:
    return any(name.startswith("eval/") for name in row)


def early_ending(trial: Trial, rows: list[Row]) -> Row | None:
    """The first row within the budget at which the time was up, or an evaluation met the threshold."""
    stop = trial.settings.stop
    for row in rows if stop.is_conditional else ():
        if stop.env_steps and row["env_steps"] >= trial.last_steps.start:
            break
        is_time_up = stop.time_total_s and training_seconds([row]) >= stop.time_total_s
        if is_time_up or (is_evaluated(row) and stop.is_met_by(row.get(str(stop.metric)))):
            return row
    return None


def standing(trial: Trial, folder: TrialFolder) -> Standing:
    status, rows = folder.status(), folder.rows()
    stop, earlier = trial.settings.stop, status.settings.get("stop", {})
    ending = early_ending(trial, rows)
    if ending:
        end = int(ending["env_steps"])
        is_past = max(status.env_steps, rows[-1]["env_steps"]) > end or not is_evaluated(ending)
        last_step = end if is_evaluated(ending) and (status.state == "finished" or is_past) else None
    elif stop.env_steps:
        measured = [int(row["env_steps"]) for row in rows if is_evaluated(row) or not trial.has_policy]
        last_step = min((step for step in measured if step in trial.last_steps), default=None)
        is_past = max([status.env_steps, *(row["env_steps"] for row in rows)]) >= trial.last_steps.stop
        # Otherwise it broke off between its last evaluation and its last checkpoint.
        if not (status.state == "finished" or is_past or (earlier.get("env_steps") or 0) > stop.env_steps):
            last_step = None
    elif not stop.episodes:
        last_step, is_past = None, False
    else:
        last_step = status.episode_ends().get(str(stop.episodes))
        if any(row["env_steps"] == last_step and row.get("runs/episodes", 0) > stop.episodes for row in rows):  # type: ignore[operator]
            last_step = None
        is_past = bool(status.env_steps) and (earlier.get("episodes") or 0) > (stop.episodes or 0)
        is_past |= any(row.get("runs/episodes", 0) > (stop.episodes or 0) for row in rows)

    state: str = status.state
    if last_step is not None:
        state = "finished"
    elif state == "finished" or (state == "stopped early" and (is_past or not trial.is_scheduled)):
        state = "short of its budget"
    return Standing(state, last_step, is_past, status, rows)
