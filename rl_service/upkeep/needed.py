"""Which superseded and smoke trials `clean` must keep, and why."""

import os
from collections.abc import Iterator
from contextlib import suppress

from rl_service.errors import InputError
from rl_service.spec.load import Options, profiles_of
from rl_service.spec.trial import Trial
from rl_service.store.folder import TrialFolder
from rl_service.store.inventory import Entry
from rl_service.store.layout import find_run
from rl_service.store.lease import live_sources
from rl_service.store.location import Location
from rl_service.store.names import load_for, spec_files
from rl_service.store.output import Shelf

type Reasons = dict[str, str]
"""By `place_of` a trial's folder."""


def place_of(root: Location) -> str:
    return os.path.realpath(root.path) if root.is_local else root.path


def reasons_to_keep(output: Location, everything: list[Entry], unwanted: list[Entry]) -> Reasons:
    reasons = _meant_by_spec_files(output, everything, unwanted)
    for source in live_sources(output):
        reasons[place_of(source)] = "a running tune starts from it"
    for entry in unwanted:
        place = place_of(entry.folder.root)
        if entry.is_live:
            reasons[place] = "a tune of its spec is running"
        elif not place.startswith(f"{place_of(output)}/"):
            reasons[place] = "a link leads outside the output to it"
    doomed = {place_of(entry.folder.root) for entry in unwanted} - reasons.keys()
    by_place = {place_of(entry.folder.root): entry for entry in everything}
    staying = [entry for place, entry in by_place.items() if place not in doomed]
    # The list grows, since what a source needs must stay too.
    for entry in staying:
        for folder, verb in _relied_on(output, entry):
            if (place := place_of(folder.root)) in doomed:
                doomed.remove(place)
                reasons[place] = f"{entry.experiment}: {entry.record['name']} {verb}"
                staying.append(by_place[place])
    return reasons


def _relied_on(output: Location, entry: Entry) -> Iterator[tuple[TrialFolder, str]]:
    if source := entry.folder.source():
        yield source, "started from it"
    elif run := (entry.record["settings"]["start_from"] or {}).get("run"):
        with suppress(InputError):
            yield find_run(output, run), "will start from it"
    if entry.state != "finished" and (parent := entry.folder.parent()):
        yield parent, "will take over its training"


def _meant_by_spec_files(output: Location, everything: list[Entry], unwanted: list[Entry]) -> Reasons:
    """A launch with `--set` or another profile supersedes trials that the file itself still stands for."""
    reasons: Reasons = {}
    shelf = Shelf(output)
    superseded = [entry for entry in unwanted if not entry.record["smoke"]]
    for name, file in spec_files(output, {entry.record["spec"] for entry in everything} if superseded else ()).items():
        try:
            for profile in (None, *profiles_of(file)):
                meant = f"{file.name}{f' with --profile {profile}' if profile else ''} as it stands"
                for experiment in load_for(output, [file], Options(profile, check=False)):
                    for trial, folder in shelf.place_all(experiment):
                        for needed in _with_sources(shelf, trial, folder):
                            reasons.setdefault(place_of(needed.root), f"{meant} needs it")
        except InputError as error:
            for entry in superseded:
                if entry.record["spec"] == name:
                    reasons.setdefault(place_of(entry.folder.root), f"its spec may need it, and does not load: {error}")
    return reasons


def _with_sources(shelf: Shelf, trial: Trial, folder: TrialFolder) -> Iterator[TrialFolder]:
    yield folder
    if not folder.exists() and folder.descent.parent:
        yield TrialFolder(folder.root.parent / folder.descent.parent)
    if trial.source:
        yield from _with_sources(shelf, trial.source, shelf.place(trial.source))
    elif trial.settings.start_from:
        with suppress(InputError):
            yield find_run(shelf.output, str(trial.settings.start_from.run))
