"""The stored trials that a spec no longer stands for, and why."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace

from rl_service.errors import InputError
from rl_service.spec.recipe import Recipe, differing, is_behaviour
from rl_service.spec.trial import Experiment, Trial
from rl_service.store.folder import TrialFolder
from rl_service.store.output import Shelf
from rl_service.store.standing import standing
from rl_service.store.stored import StoredTrial

_MOST_CHANGES_TOLD = 4
_MOST_REASONS_TOLD = 5


@dataclass(frozen=True)
class SetAside:
    folder: TrialFolder
    arm: str
    reason: str
    learns_the_same: bool
    """If so, only its budget or its evaluation is another, or it has been run anew."""


def superseded(shelf: Shelf, experiment: Experiment) -> list[SetAside]:
    """Newest first. Other variants, grid points and seeds are not meant today, but nothing has replaced them."""
    pairs = shelf.place_all(experiment)
    in_use = {folder.root.path for _, folder in pairs}
    arms: dict[str, dict[int, Trial]] = defaultdict(dict)
    for each, _ in pairs:
        arms[each.arm][each.seed] = each
    found = []
    for stored in reversed(shelf.stored(experiment.name, experiment.smoke)):
        if stored.folder.root.path in in_use:
            continue
        if stored.arm not in arms:
            # A new search chooses other points, and replaces the old one all the same.
            if (today := _at_its_point(shelf, experiment, stored)) and (changes := stored.changes(today[0])):
                found.append(SetAside(stored.folder, stored.arm, _listed(changes), False))
            continue
        trial = arms[stored.arm].get(stored.record["seed"])
        changes = stored.changes(trial or next(iter(arms[stored.arm].values())))
        if changes:
            found.append(SetAside(stored.folder, stored.arm, _listed(changes), False))
        elif trial:
            found.append(SetAside(stored.folder, stored.arm, _other_reason(shelf, stored, trial), True))
    return found


def describe_set_aside(set_aside: list[SetAside]) -> list[str]:
    """A sentence for each of the latest reasons."""
    arms = defaultdict(list)
    for entry in set_aside:
        arms[entry.reason].append(entry.arm)
    lines = []
    for reason, names in list(arms.items())[:_MOST_REASONS_TOLD]:
        subject = f"{len(names)} earlier trial{'s' * (len(names) > 1)} of {_listed(sorted(set(names)), ', ')}"
        lines.append(f"Set aside: {subject}, because {reason}.")
    return lines


def with_searched_points(shelf: Shelf, experiment: Experiment) -> Experiment:
    """The folders are a search's only memory. Its points are those of the stored trials that fit today's spec."""
    trials: dict[str, list[Trial]] = defaultdict(list)
    for trial in experiment.trials:
        trials[trial.variant].append(trial)
    for variant, space in experiment.spaces.items():
        points: dict[str, list[Trial]] = {}
        for stored in shelf.stored(experiment.name, experiment.smoke):
            point = repr(sorted(stored.record["point"].items()))
            if stored.record["variant"] == variant and point not in points and len(points) < space.num_samples:
                today = _at_its_point(shelf, experiment, stored)
                if today and _differs_only_by_machine(stored.recipe_beside(today[0]), today[0]):
                    points[point] = today
        trials[variant] = [trial for seeds in points.values() for trial in seeds] or trials[variant]
    return replace(experiment, trials=[trial for own in trials.values() for trial in own])


def _at_its_point(shelf: Shelf, experiment: Experiment, stored: StoredTrial) -> list[Trial]:
    """Today's trials at a stored one's point, if a search could choose that."""
    space = experiment.spaces.get(stored.record["variant"])
    if space and (coordinates := space.locate(stored.record["point"])):
        with suppress(InputError):
            return list(map(shelf.pin, space.trials_at(coordinates)))
    return []


def with_earlier_behaviour(shelf: Shelf, experiment: Experiment) -> tuple[Experiment, list[str]]:
    """For reading results. An arm with no trials of today's rl-service gets those of the last release that ran it.

    Returns a sentence about each such arm too.
    """
    notes = defaultdict(list)
    arms = defaultdict(list)
    for trial in experiment.trials:
        arms[trial.variant, repr(trial.point)].append(shelf.pin(trial))
    for trials in arms.values():
        if any(map(shelf.trials_like, trials)):
            continue
        candidates = [
            (stored, trial)
            for trial in trials
            for stored in shelf.of_variant_and_seed(trial)
            if stored.arm == trial.arm
        ]
        for stored, trial in sorted(candidates, key=lambda pair: -pair[0].record["created"]):
            recipe = stored.recipe_beside(trial)
            if _differs_only_by_machine(recipe, trial) and shelf.trials_like(_as_then(shelf, trial, recipe)):
                notes[_listed(stored.changes(trial))].append(trial.arm)
                trials[:] = [_as_then(shelf, each, recipe) for each in trials]
                break
    lines = [
        f"The results of {_listed(names, ', ')} come from an earlier version or another installation: {changes}. "
        "`rl-service tune` would run them anew."
        for changes, names in notes.items()
    ]
    return replace(experiment, trials=[trial for trials in arms.values() for trial in trials]), lines


def _as_then(shelf: Shelf, trial: Trial, recipe: Recipe) -> Trial:
    """A trial of format 1 does not say which defaults its source had, so the source's own folder is asked."""
    earlier, source = trial.with_recipe(recipe), trial.source
    if source and earlier.source and not shelf.trials_like(earlier.source):
        for stored in reversed(shelf.of_variant_and_seed(source)):
            if stored.record["format"] == 1 and _differs_only_by_machine(own := stored.recipe_beside(source), source):
                return replace(earlier, source=_as_then(shelf, source, own))
    return earlier


def _differs_only_by_machine(recipe: Recipe, trial: Trial) -> bool:
    """In rl-service's own behaviour, or in the user's packages that this machine lacks."""
    lacks = any(entry.startswith("missing ") for entry in trial.recipe)
    return all(
        is_behaviour(entry)
        or entry.startswith("missing ")
        or (lacks and entry.startswith(("file ", "package ")) and entry not in trial.recipe)
        for entry in differing(recipe, trial.recipe)
    )


def _other_reason(shelf: Shelf, stored: StoredTrial, trial: Trial) -> str:
    if not shelf.starts_as(stored, trial):
        return "the weights that start_from chooses have changed"
    if changes := stored.evaluation_changes(trial):
        return _listed(changes)
    if not standing(trial, stored.folder).is_of_use:
        return f"training went past the stop of {trial.settings.stop.describe()} without a result there"
    return "a later run has replaced them"


def _listed(items: list[str], separator: str = "; ") -> str:
    more = len(items) - _MOST_CHANGES_TOLD
    return separator.join(items[:_MOST_CHANGES_TOLD] + [f"and {more} more"] * (more > 0))
