"""`rl-service status`: the specs and trials in an output."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import groupby

from rich.filesize import decimal

from rl_service.credentials import redact
from rl_service.report.text import MISSING, Table, tally
from rl_service.store.inventory import Entry, of_specs, take_inventory
from rl_service.store.location import Location

_HEADER = ["trial", "state", "env steps", "time left", "disk", "run", "note"]


def describe_output(output: Location, specs: Sequence[str] = ()) -> str:
    entries = of_specs(take_inventory(output), specs)
    if not entries:
        return f"There are no trials in {output}. Run `rl-service tune`, or give --output."
    blocks = []
    for name, group in groupby(entries, key=lambda entry: entry.experiment):
        trials = sorted(group, key=lambda entry: bool(entry.superseded))
        states = tally("superseded" if entry.superseded else entry.state for entry in trials)
        title = f"{name}: {states}, {disk_used(trials)}"
        blocks.append(Table(title, _HEADER, list(map(_cells, trials))).as_text(len(trials)))
    total = f"{len(entries)} trials take {disk_used(entries)} in {output}."
    if spare := [entry for entry in entries if entry.superseded or entry.record["smoke"]]:
        total += f" Superseded and smoke trials take {disk_used(spare)}: see `rl-service clean`."
    return redact("\n\n".join([*blocks, total]))


def disk_used(entries: Sequence[Entry]) -> str:
    return decimal(sum(entry.size for entry in entries))


def _cells(entry: Entry) -> list[str]:
    budget, left, runs = entry.stop.get("env_steps"), entry.seconds_left(), entry.folder.run_ids()
    return [
        entry.record["name"],
        entry.state,
        f"{entry.status.env_steps:,}" + (f" of {budget:,}" if budget and entry.status.env_steps < budget else ""),
        MISSING if left is None else str(timedelta(seconds=round(left))),
        decimal(entry.size),
        runs[-1][:8] if runs else MISSING,
        f"superseded, because {entry.superseded}" if entry.superseded else entry.status.error[:200],
    ]
