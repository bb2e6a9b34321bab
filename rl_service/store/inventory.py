"""Every trial in an output, from its folder alone. No spec, plug-in or torch is imported, so this is quick."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rl_service.errors import InputError, suggest
from rl_service.store.folder import Status, TrialFolder, training_seconds
from rl_service.store.layout import all_folders, experiment_name, reading
from rl_service.store.lease import live_experiments
from rl_service.store.location import Location

_ROWS_FOR_THE_PACE = 10


@dataclass(frozen=True)
class Entry:
    folder: TrialFolder
    record: dict[str, Any]
    status: Status
    superseded: str | None
    """Why the latest launch of its spec set it aside, if it did."""
    is_live: bool
    """Whether a launch is running its experiment."""
    size: int

    @property
    def experiment(self) -> str:
        return experiment_name(self.record["spec"], self.record["smoke"])

    @property
    def state(self) -> str:
        """A launch that was killed leaves its trials marked as running."""
        return "interrupted" if self.status.state == "running" and not self.is_live else self.status.state

    @property
    def stop(self) -> dict[str, Any]:
        return self.status.settings.get("stop") or self.record["settings"]["stop"]

    def seconds_left(self) -> float | None:
        """For a running trial, at the pace of its latest rows. A threshold may end it sooner."""
        rows = self.folder.rows()[-_ROWS_FOR_THE_PACE:] if self.state == "running" else []
        if not rows:
            return None
        last, spent = rows[-1], training_seconds(rows)
        left = [limit - spent] if (limit := self.stop.get("time_total_s")) else []
        if budget := self.stop.get("env_steps"):
            before: dict[str, float] = rows[0] if len(rows) > 1 else {"env_steps": 0}
            pace = (spent - training_seconds([before])) / (last["env_steps"] - before["env_steps"])
            left.append(pace * (budget - max(last["env_steps"], self.status.env_steps)))
        elif self.stop.get("episodes") and last.get("runs/episodes"):
            left.append(spent * (self.stop["episodes"] / last["runs/episodes"] - 1))
        return max(0, min(left)) if left else None


def take_inventory(output: Location) -> list[Entry]:
    """By experiment, and oldest first."""
    with reading(output):
        live = live_experiments(output)
        entries = [entry for folder in all_folders(output) if (entry := _entry(folder, live))]
    return sorted(entries, key=lambda entry: (entry.experiment, entry.record["created"]))


def of_specs(entries: list[Entry], specs: Sequence[str]) -> list[Entry]:
    """Each of `specs` is an experiment's name or a spec's file. With none, all are meant."""
    known = {name for entry in entries for name in (entry.experiment, entry.record["spec"])}
    names = {s if s in known else s.rpartition("/")[2].removesuffix(".yaml").removesuffix(".yml") for s in specs}
    for name in names - known:
        raise InputError(f"the output has no trials of '{name}'. {suggest(name, known)}")
    return [entry for entry in entries if not names or names & {entry.experiment, entry.record["spec"]}]


def _entry(folder: TrialFolder, live: set[str]) -> Entry | None:
    try:
        record = folder.record()
    except InputError:
        if folder.exists():
            raise
        # `clean` has just deleted it.
        return None
    is_live = experiment_name(record["spec"], record["smoke"]) in live
    return Entry(folder, record, folder.status(), folder.superseded(), is_live, folder.root.size())
