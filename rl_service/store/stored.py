"""A trial that is in the output, and how it differs from one that a spec asks for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rl_service import plugins
from rl_service.spec.document import dump, parse, plain
from rl_service.spec.model import Evaluation
from rl_service.spec.recipe import Recipe, describe_change, differing, evaluation_entries
from rl_service.spec.trial import Trial
from rl_service.store import format1
from rl_service.store.folder import TrialFolder, stored_settings
from rl_service.store.standing import standing


@dataclass(frozen=True)
class StoredTrial:
    folder: TrialFolder
    record: dict[str, Any]

    @property
    def arm(self) -> str:
        return self.record["name"].rpartition("/")[0]

    def recipe_beside(self, trial: Trial) -> Recipe:
        return format1.recipe(self.record, self._files, trial) if self.record["format"] == 1 else self.record["recipe"]

    def is_of(self, trial: Trial) -> bool:
        """Whether it learns the same, at whatever budget and however it is evaluated."""
        if self.record["format"] == 1:
            return self._has_algorithm_of(trial) and self.recipe_beside(trial) == trial.recipe
        return self.record["recipe"] == trial.recipe and not self._changed_inputs(trial)

    def changes(self, trial: Trial) -> list[str]:
        recipe = self.recipe_beside(trial)
        changed = [describe_change(e, recipe.get(e), trial.recipe.get(e)) for e in differing(recipe, trial.recipe)]
        return changed + self._changed_inputs(trial)

    def evaluation_changes(self, trial: Trial) -> list[str]:
        used, new = [self.record["settings"]["evaluation"]], _comparable(trial.settings.evaluation.as_data())
        if used[0].get("env"):
            used = [stored_settings(self.record)["evaluation"]]
        if "first_evaluation" in self.record and standing(trial, self.folder).is_past:
            used.append(self.record["first_evaluation"])
        changed = {entry: old.get(entry) for old in map(_comparable, used) for entry in differing(old, new)}
        return [describe_change(entry, text, new.get(entry)) for entry, text in changed.items()]

    def _changed_inputs(self, trial: Trial) -> list[str]:
        old, new = self.record["inputs"], trial.inputs
        return [describe_change(e, old[e], new[e]) for e in differing(old, new) if e in old and e in new]

    def _has_algorithm_of(self, trial: Trial) -> bool:
        """Spares the other points of a grid a full comparison."""
        today = trial.settings.algorithm
        numbers = {name: v for name, v in self.record["settings"]["algorithm"].items() if isinstance(v, int | float)}
        return all(getattr(today, name, None) in (value, None) for name, value in numbers.items())

    @cached_property
    def _files(self) -> plugins.Bundle:
        return self.folder.files()


def _comparable(evaluation: dict[str, Any]) -> Recipe:
    """From data, in which a credential is only its reference."""
    as_text = plain(parse(dump(evaluation), "evaluation")) if evaluation.get("env") else evaluation
    return evaluation_entries(Evaluation.model_validate(as_text))
