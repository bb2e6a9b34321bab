"""Finds the folder that has each of a spec's trials, or will get it."""

import itertools
import os
from collections import defaultdict
from dataclasses import replace

import torch

from rl_service.credentials import redact
from rl_service.errors import InputError
from rl_service.spec.recipe import WEIGHTS, with_weights
from rl_service.spec.trial import Experiment, Trial, file_name
from rl_service.store.checkpoints import Snapshots
from rl_service.store.folder import Descent, TrialFolder
from rl_service.store.layout import experiment_name, find_run, folders_in
from rl_service.store.location import Location
from rl_service.store.standing import standing
from rl_service.store.stored import StoredTrial


def experiment_root(output: Location, experiment: Experiment) -> Location:
    return output / experiment_name(file_name(experiment.name), experiment.smoke)


def trial_folders(output: Location, experiment: Experiment, fresh: bool = False) -> list[tuple[Trial, TrialFolder]]:
    """Each trial with the folder that has its result or will get it. A folder may not exist yet."""
    return Shelf(output).place_all(experiment, fresh)


class Shelf:
    """The trials in an output, as they were when each experiment was first looked at."""

    def __init__(self, output: Location) -> None:
        self.output = output
        self._stored: dict[str, list[StoredTrial]] = {}
        self._by_seed: dict[tuple[str, bool, str, int], list[StoredTrial]] = defaultdict(list)
        self._taken: set[str] = set()

    def stored(self, spec: str, smoke: bool) -> list[StoredTrial]:
        """Oldest first."""
        if (name := experiment_name(file_name(spec), smoke)) not in self._stored:
            folders = folders_in(self.output / name)
            found = sorted((StoredTrial(f, f.record()) for f in folders), key=lambda each: each.record["created"])
            self._stored[name] = found
            self._taken |= {folder.root.path for folder in folders}
            for each in found:
                self._by_seed[spec, smoke, each.record["variant"], each.record["seed"]].append(each)
        return self._stored[name]

    def of_variant_and_seed(self, trial: Trial) -> list[StoredTrial]:
        self.stored(trial.spec, trial.smoke)
        return self._by_seed[trial.spec, trial.smoke, trial.variant, trial.seed]

    def trials_like(self, trial: Trial) -> list[StoredTrial]:
        """Those that learn the same, whatever their budget and evaluation."""
        return [each for each in self.of_variant_and_seed(trial) if each.is_of(trial) and self.starts_as(each, trial)]

    def place_all(self, experiment: Experiment, fresh: bool = False) -> list[tuple[Trial, TrialFolder]]:
        return [(trial, self.place(trial, fresh)) for trial in map(self.pin, experiment.trials)]

    def place(self, trial: Trial, fresh: bool = False) -> TrialFolder:
        alike = self.trials_like(trial)
        generation = max((each.record["generation"] for each in alike), default=0)
        latest = [(each, standing(trial, each.folder)) for each in alike if each.record["generation"] == generation]
        # Best last: one with the result, then one that ended there, then the one that has got furthest.
        latest.sort(key=lambda pair: (pair[1].is_complete, not pair[1].is_past, pair[1].status.env_steps))
        of_use = [each for each, its_standing in latest if its_standing.is_of_use and not fresh]
        if found := [each.folder for each in of_use if not each.evaluation_changes(trial)]:
            return found[-1]
        root = self.output / experiment_name(file_name(trial.spec), trial.smoke)
        stem = f"{file_name(trial.variant)}-seed{trial.seed}-{trial.identity}"
        places = (root / (stem if repeat == 1 else f"{stem}-{repeat}") for repeat in itertools.count(1))
        # Evaluated in another way, it would meet a threshold or a time limit at another step.
        parent = of_use[-1].folder.root.name if of_use and not trial.settings.stop.is_conditional else None
        descent = Descent(max(1, generation + fresh), parent)
        return TrialFolder(next(place for place in places if place.path not in self._taken), descent)

    def pin(self, trial: Trial) -> Trial:
        """Puts the snapshot that `start_from.run` stands for now into the trial's recipe."""
        start = trial.settings.start_from
        if trial.source:
            return replace(trial, source=self.pin(trial.source))
        if not start or not start.run or WEIGHTS in trial.recipe:
            return trial
        try:
            source = find_run(self.output, start.run)
            step = Snapshots(source).choose(start.step)
            weights = f"run {source.record()['uid'][:8]} at step {step}"
        except InputError:
            # The source is gone, but the trials that it started can still be found.
            for each in reversed(self.stored(trial.spec, trial.smoke)):
                old = each.record["settings"]["start_from"] or {}
                is_meant = os.path.basename(old.get("run") or "") == os.path.basename(redact(start.run).rstrip("/"))
                if is_meant and start.step in (None, old["step"]) and WEIGHTS in each.record["recipe"]:
                    weights, step = each.record["recipe"][WEIGHTS], old["step"]
                    break
            else:
                return trial
        settings = trial.settings.model_copy(update={"start_from": start.model_copy(update={"step": step})})
        return replace(trial, recipe=with_weights(trial.recipe, weights), settings=settings)

    def starts_as(self, stored: StoredTrial, trial: Trial) -> bool:
        """Whether it started from the weights that the trial would get now, as far as that can be told."""
        start, copy = trial.settings.start_from, Snapshots(stored.folder, "start")
        is_old = stored.record["format"] == 1
        if not start or not (trial.source or is_old) or not copy.steps():
            return True
        if source := trial.source:
            folder = self.place(source)
            if (step := standing(source, folder).last_step) is None:
                return not is_old or bool(self.trials_like(source)) or not self.of_variant_and_seed(source)
        elif WEIGHTS in trial.recipe:
            folder, step = find_run(self.output, str(start.run)), start.step
        else:
            return True
        if step not in Snapshots(folder).steps():
            return True
        weights = Snapshots(folder).load(step)[1]
        return all(name in weights and torch.equal(w, weights[name]) for name, w in copy.load()[1].items())
