"""A trial, and the identity by which its results are found again."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rl_service import credentials, plugins
from rl_service.algorithms.settings import ControlSettings, ReplaySettings
from rl_service.spec.model import Overview, TrialSettings
from rl_service.spec.recipe import SOURCE, Recipe
from rl_service.spec.space import Space

_ONLINE_ROUND = 10


@dataclass(frozen=True)
class Trial:
    spec: str
    variant: str
    seed: int
    point: dict[str, Any]
    """The values that the grid or search gave it, by dotted path."""
    settings: TrialSettings
    files: plugins.Bundle = field(repr=False)
    recipe: Recipe = field(repr=False)
    smoke: bool = False
    claim_steps: tuple[int, ...] = ()
    """Steps by which a claim needs an evaluation."""
    source: Trial | None = field(default=None, repr=False)
    """The trial of another spec that it starts from."""
    inputs: Recipe = field(default_factory=dict, repr=False)
    """Hashes of the files and variables that it reads where they are. Another machine may not have them."""
    is_scheduled: bool = False
    """Whether a scheduler or a search may stop it early."""

    def __reduce__(self) -> tuple[Any, ...]:
        """The classes of a plug-in's settings exist only once its files are active."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return _rebuild, (fields, fields.pop("settings").as_data())

    @cached_property
    def identity(self) -> str:
        return digest([self.spec, self.variant, self.seed, self.recipe])

    def with_recipe(self, recipe: Recipe) -> Trial:
        inherited = {entry.removeprefix(SOURCE): text for entry, text in recipe.items() if entry.startswith(SOURCE)}
        inherited.pop("budget", None)
        return replace(self, recipe=recipe, source=self.source and self.source.with_recipe(inherited))

    @property
    def has_policy(self) -> bool:
        return self.settings.algorithm.has_policy

    @property
    def has_foreign_code(self) -> bool:
        """Whether it runs a plug-in, or a package that a spec names."""
        algorithm, names = self.settings.algorithm.as_data(), list(self.settings.rewards)
        for env in self.settings.envs:
            names += [env.id, *(wrapper.id for wrapper in env.wrappers)]
        names += [value for _, value in credentials.leaves(algorithm) if isinstance(value, str)]
        return any(name.endswith(".py") for name in self.files) or any(":" in name for name in names)

    @property
    def steps_per_round(self) -> int:
        num_envs = self.settings.resources.num_envs
        return self.settings.algorithm.fragment_length(num_envs) * num_envs if self.has_policy else _ONLINE_ROUND

    @property
    def last_steps(self) -> range:
        """A run with this `stop.env_steps` ends at the one step in this range that it can reach."""
        cuts_its_last_round = isinstance(self.settings.algorithm, ReplaySettings | ControlSettings)
        stride = self.settings.resources.num_envs if cuts_its_last_round else self.steps_per_round
        budget = self.settings.stop.env_steps or 0
        return range(budget, budget + (stride if self.has_policy else 1))

    @property
    def arm(self) -> str:
        """What its seeds have in common, such as `dqn/lr=0.001`."""
        last_keys = [path.rpartition(".")[2] for path in self.point]
        keys = last_keys if len(set(last_keys)) == len(last_keys) else list(self.point)
        values = [f"{value:.10g}" if isinstance(value, float) else str(value) for value in self.point.values()]
        return "/".join([self.variant, *(f"{key}={value}" for key, value in zip(keys, values, strict=True))])

    @property
    def name(self) -> str:
        return f"{self.arm}/seed={self.seed}"


@dataclass(frozen=True)
class Experiment:
    name: str
    overview: Overview
    trials: list[Trial]
    smoke: bool = False
    path: Path | None = None
    spaces: dict[str, Space] = field(default_factory=dict)
    """By variant, for those whose points a search chooses. `trials` then has only the points so far."""


def file_name(text: str) -> str:
    """Safe as one component of a path on any system. Letters of any script are kept."""
    return re.sub(r"[^\w.=+-]+", "_", text).strip("._=+-").encode()[:80].decode(errors="ignore") or "_"


def _rebuild(fields: dict[str, Any], settings: dict[str, Any]) -> Trial:
    plugins.activate(fields["files"])
    return Trial(settings=TrialSettings.model_validate(settings), **fields)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
