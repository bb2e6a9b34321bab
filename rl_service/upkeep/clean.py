"""`rl-service clean`: deletes superseded and smoke trials, and their MLflow runs."""

import os
from collections.abc import Sequence

from rl_service.credentials import redact
from rl_service.errors import InputError
from rl_service.report.text import Table
from rl_service.store.inventory import Entry, of_specs, take_inventory
from rl_service.store.layout import folders_in
from rl_service.store.lease import lease
from rl_service.store.location import Location
from rl_service.tracking.removal import remove_runs
from rl_service.tracking.store import Tracking, brief
from rl_service.upkeep.needed import place_of, reasons_to_keep
from rl_service.upkeep.status import disk_used


def clean(tracking: Tracking, specs: Sequence[str] = (), confirmed: bool = False) -> None:
    output = tracking.output
    doomed, kept = _choose(output, specs)
    if kept:
        _show("Kept", kept)
    if not doomed:
        print(f"There is nothing to delete in {output}.")
        return
    _show("To delete, with their MLflow runs", [(entry, entry.superseded or "it is a smoke trial") for entry in doomed])
    if not confirmed and not _agrees(f"Delete these {len(doomed)} trials, which take {disk_used(doomed)}?"):
        print("Nothing was deleted. --yes deletes them without asking.")
        return
    if not confirmed:
        # A launch may have come to need some of them while the question stood.
        shown = {entry.record["uid"] for entry in doomed}
        doomed = [entry for entry in _choose(output, specs)[0] if entry.record["uid"] in shown]
    with lease(output, [f"{entry.experiment}/{entry.record['identity']}" for entry in doomed]):
        _delete(tracking, doomed)
    print(f"Deleted {len(doomed)} trials, which took {disk_used(doomed)}.")


def _choose(output: Location, specs: Sequence[str]) -> tuple[list[Entry], list[tuple[Entry, str]]]:
    """Those to delete, and those that are kept although they are superseded or smoke trials."""
    everything = take_inventory(output)
    unwanted = [entry for entry in of_specs(everything, specs) if entry.superseded or entry.record["smoke"]]
    reasons = reasons_to_keep(output, everything, unwanted)
    pairs = [(entry, reasons.get(place_of(entry.folder.root))) for entry in unwanted]
    return [entry for entry, reason in pairs if not reason], [(entry, reason) for entry, reason in pairs if reason]


def _show(title: str, trials: list[tuple[Entry, str]]) -> None:
    rows = [[f"{e.folder.root.parent.name}/{e.folder.root.name}", disk_used([e]), reason] for e, reason in trials]
    print(redact(Table(title, ["folder", "disk", "because"], rows).as_text(len(rows))), end="\n\n", flush=True)


def _agrees(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        print()
        return False


def _delete(tracking: Tracking, doomed: list[Entry]) -> None:
    """MLflow goes first, since only the folders say which runs are theirs."""
    output, folders = tracking.output, [entry.folder for entry in doomed]
    roots = {folder.root.parent.path: folder.root.parent for folder in folders}.values()
    emptied = [root for root in roots if all(folder in folders for folder in folders_in(root))]
    try:
        if not tracking.sqlite_file or os.path.exists(tracking.sqlite_file):
            remove_runs(tracking, folders, emptied)
    except Exception as error:
        raise InputError(f"MLflow at {tracking} failed ({brief(error)}), so no folder was deleted") from None
    try:
        for folder in folders:
            folder.delete()
        for root in emptied:
            if not root.children(hidden=True):
                root.delete_folder()
            if place_of(report := output / "reports" / root.name).startswith(f"{place_of(output)}/"):
                report.delete_folder()
    except OSError as error:
        raise InputError(redact(f"cannot delete from {output}: {error.strerror or error}")) from None
