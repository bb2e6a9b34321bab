"""Turns a spec file and the command's options into an experiment: variants x grid x seeds."""

import operator
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rl_service import credentials, plugins
from rl_service.errors import InputError, KeyPath, SettingError, exits_as_errors, suggest
from rl_service.settings import first_fault
from rl_service.spec import search
from rl_service.spec.checks import check_map, check_trial
from rl_service.spec.convert import rllib_experiments
from rl_service.spec.document import Section, origin_of, plain, read_document
from rl_service.spec.editing import apply_set, is_search, merge, replace_at, walk
from rl_service.spec.figures import MapFigure
from rl_service.spec.gather import Gathered, gather
from rl_service.spec.inputs import keeping_those_read, outside_inputs, paths_in
from rl_service.spec.model import MAX_TRIALS, Overview, Repeats, StartFrom, TrialSettings
from rl_service.spec.recipe import SOURCE, recipe_of
from rl_service.spec.schedules import check_schedules
from rl_service.spec.space import Space
from rl_service.spec.trial import Experiment, Trial, digest

_ARM_KEYS = [*TrialSettings.model_fields, *Repeats.model_fields]
_SPEC_KEYS = [*_ARM_KEYS, *Overview.model_fields, "variants", "profiles"]


@dataclass(frozen=True)
class Options:
    profile: str | None = None
    assignments: Sequence[str] = ()
    variants: Sequence[str] = ()
    smoke: bool = False
    check: bool = True
    """Whether to build each env and reward once, to find the faults that only show then."""
    profile_is_optional: bool = False
    """For a spec that is loaded only because another starts from it."""
    name_of: Callable[[Path], str] = operator.attrgetter("stem")
    """What a spec file's experiment is called."""


def tuned_examples() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # Inside the package in a wheel, and beside it in a checkout.
    folder = next(f for f in (package / "tuned_examples", package.parent / "tuned_examples") if f.is_dir())
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def spec_file(name: str | os.PathLike[str]) -> Path | None:
    """`.yaml` may be left out."""
    files = (Path(f"{os.fspath(name)}{suffix}") for suffix in ("", ".yaml", ".yml"))
    return next((file for file in files if file.is_file()), None)


def find_spec(name: str | os.PathLike[str]) -> Path:
    if found := spec_file(name):
        return found
    path = Path(name)
    examples = tuned_examples()
    if path.parent in (Path(), Path("tuned_examples")) and path.stem in examples:
        return examples[path.stem]
    choices = [*examples, *(str(file) for file in path.parent.glob("*.y*ml"))]
    raise InputError(f"{name}: there is no such spec file or tuned example. {suggest(name, choices)}")


def profiles_of(path: Path) -> list[str]:
    profiles = read_document(path, str(path)).get("profiles")
    return list(profiles) if isinstance(profiles, dict) else []


def load_experiments(names: Sequence[str | os.PathLike[str]], options: Options) -> list[Experiment]:
    paths = list(dict.fromkeys(find_spec(name).resolve() for name in names))
    for path in paths:
        if twins := [str(other) for other in paths if other.stem == path.stem and other != path]:
            raise InputError(f"{path} and {twins[0]} would share the experiment '{path.stem}'. Rename one.")
    loaded: dict[Path, _Spec] = {}
    specs = [_Spec(path, options, loaded) for path in paths]
    known = [name for spec in specs for name in spec.variants]
    for name in options.variants:
        if name not in known:
            raise InputError(f"--variant {name}: there is no such variant. {suggest(name, known)}")
    experiments = [spec.expand() for spec in specs]
    for origin in specs[0].assignments:
        if not any(origin in spec.origins_in_use for spec in specs):
            raise InputError(f"{origin} reaches no trial. Variants apply last; edit one with variants.NAME....")
    if (total := sum(len(experiment.trials) for experiment in experiments)) > MAX_TRIALS:
        raise InputError(f"these specs have {total:,} trials, past the limit of {MAX_TRIALS:,}")
    return [experiment for experiment in experiments if experiment.trials]


class _Spec:
    def __init__(self, path: Path, options: Options, loaded: dict[Path, _Spec]) -> None:
        self.path, self.options, self.loaded = path, options, loaded
        self.name = options.name_of(path)
        # A trial's own spec.yaml has its files in a folder beside it.
        self.is_stored = path.name == "spec.yaml" and path.with_name("trial.json").is_file()
        self.folder = path.with_name("files") if self.is_stored else path.parent
        self._gathered: dict[tuple[Any, ...], Gathered] = {}
        loaded[path] = self
        self._trials: dict[str, list[Trial] | None] = {}
        self.source = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else path.name
        self.document = self._read()
        self.assignments = []
        for assignment in options.assignments:
            self.document, origin = apply_set(self.document, assignment)
            self.assignments += [origin] if origin else []
        with self._locating(self.document):
            _check_keys(self.document, _SPEC_KEYS[:-1])
            self.variants = _named_sections(self.document, "variants", _ARM_KEYS) or {"default": Section()}
            overview = self.document.without(*_ARM_KEYS, "variants")
            self.overview = Overview.model_validate(plain(overview))
        self.origins_in_use = {origin for _, _, origin in walk(overview)}
        base = self.document.without("variants", *Overview.model_fields)
        self.arms = {name: merge(base, edits, is_variant=True) for name, edits in self.variants.items()}

    def _read(self) -> Section:
        document = read_document(self.path, self.source)
        if rllib_experiments(document) and "algorithm" not in document:
            command = f"rl-service convert {shlex.quote(str(self.path))} > new.yaml"
            raise InputError(f"{self.source} is in RLlib's old form. Make a spec from it with `{command}`.")
        with self._locating(document):
            _check_keys(document, _SPEC_KEYS)
            _named_sections(document, "variants", _ARM_KEYS)
            profiles = _named_sections(document, "profiles", _SPEC_KEYS[:-1])
        document, profile = document.without("profiles"), self.options.profile
        if profile not in profiles and self.options.profile_is_optional:
            return document
        if profile is not None and profile not in profiles:
            raise InputError(f"{self.source}: there is no profile '{profile}'. {suggest(profile, profiles)}")
        return document if profile is None else merge(document, profiles[profile])

    def expand(self) -> Experiment:
        chosen = [name for name in self.arms if name in (self.options.variants or self.arms)]
        plans = [self._plan(name, self.arms[name]) for name in chosen]
        if (total := sum(len(seeds) * len(points) for seeds, points in plans)) > MAX_TRIALS:
            raise InputError(f"{self.source}: {total:,} trials are past the limit of {MAX_TRIALS:,}")
        trials = [trial for name in chosen for trial in self.trials_of(name)]
        with self._locating(self.document):
            self._check_overview(self.arms, trials)
        spaces = {name: self._space(name) for name in chosen if self._is_searched(name)}
        return Experiment(self.name, self.overview, trials, self.options.smoke, self.path, spaces)

    def _is_searched(self, variant: str) -> bool:
        return bool(self.overview.search) and not self.options.smoke and search.is_random(self.arms[variant])

    def _space(self, variant: str) -> Space:
        arm, first = self.arms[variant], self.trials_of(variant)[0]
        with self._locating(arm, variant):
            repeats = Repeats.model_validate(plain(arm.without(*TrialSettings.model_fields)))
            space = Space(
                search.dimensions(arm),
                repeats.num_samples,
                lambda point: self._make_trials(variant, arm, repeats.seeds, [point]),
            )
            if (start := space.locate(first.point)) is None:
                raise SettingError("env", "a search cannot choose among credentials or tuples")
            if first.settings.stop.is_conditional or not first.settings.stop.env_steps:
                raise SettingError("stop", "a search compares points at equal env steps, so give only env_steps")
        if repeats.num_samples == 1:
            raise InputError(f"{self.source}: a search needs num_samples, the number of points to try")
        # So that a range with a bad end is refused now, and not hours into the search.
        for dimension in space.dimensions if self.options.check else ():
            for extreme in dimension.extremes:
                space.trials_at(start | {dimension.name: extreme})
        return space

    def trials_of(self, variant: str) -> list[Trial]:
        if variant not in self._trials:
            self._trials[variant] = None
            self._trials[variant] = self._make_trials(
                variant, self.arms[variant], *self._plan(variant, self.arms[variant])
            )
        if (trials := self._trials[variant]) is None:
            raise SettingError("start_from", "these specs start from each other in a circle")
        return trials

    def _sources(self, start: StartFrom, seeds: list[int]) -> dict[int, Trial]:
        """By seed. If the command names the other spec too, its options apply to both."""
        try:
            path = (spec_file(self.path.parent / str(start.spec)) or find_spec(str(start.spec))).resolve()
        except InputError as error:
            raise SettingError("start_from.spec", str(error)) from error
        options = replace(self.options, assignments=(), variants=(), profile_is_optional=True)
        other = self.loaded.get(path) or _Spec(path, options, self.loaded)
        variant = start.variant or (next(iter(other.arms)) if len(other.arms) == 1 else "")
        if variant not in other.arms:
            raise SettingError("start_from.variant", f"must be one of {path.name}'s. {suggest(variant, other.arms)}")
        if other._is_searched(variant):
            raise SettingError("start_from", f"{path.name} is a search. Start from the spec of its best point.")
        trials = other.trials_of(variant)
        sources = {trial.seed: trial for trial in trials}
        if len(sources) < len(trials):
            raise SettingError("start_from", f"{path.name} has a grid, so a seed does not name one trial")
        if missing := [seed for seed in seeds if seed not in sources]:
            raise SettingError("start_from", f"{path.name} has no trial with seed {missing[0]}")
        return sources

    def _plan(self, variant: str, arm: Section) -> tuple[list[int], list[search.Point]]:
        self.origins_in_use |= {origin for _, value, origin in walk(arm) if _is_leaf(value)}
        if not self.variants[variant] and self.document.get("variants"):
            self.origins_in_use.add(self.document["variants"].origins[variant])
        with self._locating(arm, variant):
            repeats = Repeats.model_validate(plain(arm.without(*TrialSettings.model_fields)))
            points = search.points(arm, 1 if self._is_searched(variant) else repeats.num_samples)
        return (repeats.seeds[:1], points[:1]) if self.options.smoke else (repeats.seeds, points)

    def _make_trials(self, variant: str, arm: Section, seeds: list[int], points: list[search.Point]) -> list[Trial]:
        claims = [c for c in self.overview.claims if c.variant is None or variant in (c.variant, c.above, c.below)]
        claim_steps = tuple(claim.by_env_steps for claim in claims if claim.by_env_steps)
        is_scheduled = bool(self.overview.scheduler) and not self.options.smoke
        if self.overview.search and self._is_searched(variant):
            is_scheduled = self.overview.search.early_stopping
        trials, fingerprints = [], set()
        for point in points:
            document = arm.without(*Repeats.model_fields)
            for path, value in point.items():
                document = replace_at(document, path, value)
            with self._locating(document, variant), exits_as_errors():
                trial = self._resolve(variant, plain(document))
                if digest(trial.recipe) in fingerprints:
                    raise SettingError(next(iter(point)), "two of the grid's points would learn the same thing")
                start = trial.settings.start_from
                sources = self._sources(start, seeds) if start and start.spec else {}
            fingerprints.add(digest(trial.recipe))
            dotted = {".".join(map(str, path)): _shown(path, value, points) for path, value in point.items()}
            trial = replace(trial, point=dotted, claim_steps=claim_steps, is_scheduled=is_scheduled)
            trials += [_starting_from(sources.get(seed), replace(trial, seed=seed)) for seed in seeds]
        return trials

    def _resolve(self, variant: str, document: dict[str, Any]) -> Trial:
        # Plug-ins bring their own settings classes, so their files are needed first.
        references = _references(document)
        listed = document.get("files")
        names = {section: plugins.files_of(found) for section, found in references.items()}
        names["files"] = [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []
        modules = [r.rpartition(":")[0] for found in references.values() for r in found if not plugins.is_plugin(r)]
        plugins.activate(self._gather(names, modules).files)
        settings = TrialSettings.model_validate(self._with_source_beside(document))
        if self.options.check:
            check_schedules(settings)
        if self.options.smoke:
            settings = _shrink_for_smoke(settings)
        names["rewards"] += [name for reward in settings.reward_settings().values() for name in reward.named_files()]
        names["algorithm"] += settings.algorithm.named_files()
        for section, env in zip(("env", "evaluation"), settings.envs, strict=False):
            relative = (name for name in paths_in(env) if not os.path.isabs(name) and "." in name)
            names[section] += env.named_files() + [name for name in relative if os.path.isfile(self.folder / name)]
        files, marks = self._gather(names, modules)
        plugins.activate(files)
        inputs = outside_inputs(settings.envs)
        if self.options.check:
            with keeping_those_read(inputs):
                check_trial(settings, files)
        recipe = recipe_of(settings, marks)
        return Trial(self.name, variant, 0, {}, settings, files, recipe, self.options.smoke, inputs=inputs)

    def _gather(self, names: dict[str, list[str]], modules: list[str]) -> Gathered:
        """`names` are by section. They are added one section at a time, to say which one is at fault."""
        wanted: list[str] = []
        for section, its_names in names.items():
            wanted += [name for name in its_names if name not in wanted]
            if (key := (tuple(wanted), tuple(modules))) not in self._gathered:
                try:
                    self._gathered[key] = gather(self.folder, wanted, modules, self.is_stored)
                except InputError as error:
                    raise SettingError(section, str(error)) from error
        return self._gathered[key]

    def _with_source_beside(self, document: dict[str, Any]) -> dict[str, Any]:
        """A trial's folder in `start_from.run` may be given from the spec's own."""
        start = document.get("start_from")
        run = start.get("run") if isinstance(start, dict) else None
        if not isinstance(run, str) or not os.path.isfile(self.path.parent / run / "trial.json"):
            return document
        return document | {"start_from": document["start_from"] | {"run": os.path.normpath(self.path.parent / run)}}

    def _check_overview(self, arms: dict[str, Section], trials: list[Trial]) -> None:
        for key, is_given in {
            "search": self.overview.search,
            "num_samples": self.document.get("num_samples", 1) != 1,
        }.items():
            if is_given and not any(map(search.is_random, arms.values())):
                raise SettingError(key, "has no effect without a uniform, loguniform or choice value")
        for section in ("claims", "figures"):
            for index, entry in enumerate(getattr(self.overview, section)):
                try:
                    entry.check_variants(list(arms))
                    for trial in trials if isinstance(entry, MapFigure) and self.options.check else ():
                        if trial.variant in (entry.variants or arms):
                            check_map(entry, trial.settings, trial.files)
                except SettingError as error:
                    raise error.within(section, index) from error

    @contextmanager
    def _locating(self, document: Section, variant: str | None = None) -> Iterator[None]:
        """Gives a fault in a setting the file and line where that setting was written."""
        try:
            yield
        except (ValidationError, SettingError) as error:
            fault = first_fault(error) if isinstance(error, ValidationError) else error
            arm = f" (variant {variant})" if variant and len(self.variants) > 1 else ""
            origin = origin_of(document, fault.path, self.source)
            raise InputError(credentials.redact(f"{origin}: {fault}{arm}")) from None


def _references(document: dict[str, Any]) -> dict[str, list[str]]:
    """Each `file.py:Name` and `module:Name`, by section, in a document that has not been checked yet."""

    def named(value: Any, key: str) -> Any:
        return value.get(key) if isinstance(value, dict) else value

    def with_wrappers(env: Any) -> list[Any]:
        wrappers = named(env, "wrappers")
        return [named(env, "id"), *(named(w, "id") for w in (wrappers if isinstance(wrappers, list) else []))]

    algorithm, rewards = document.get("algorithm"), document.get("rewards")
    found = {
        "env": with_wrappers(document.get("env")),
        "evaluation": with_wrappers(named(document.get("evaluation"), "env")),
        "algorithm": [named(algorithm, "name"), named(named(algorithm, "encoder"), "name")],
        "rewards": list(rewards) if isinstance(rewards, dict) else [],
    }
    return {section: [n for n in names if isinstance(n, str) and ":" in n[1:]] for section, names in found.items()}


def _shown(path: KeyPath, value: Any, points: list[search.Point]) -> Any:
    """A grid's value as names and tables show it. One that holds a credential is only numbered."""
    found = credentials.leaves(plain(value), path[2:])
    if path[0] == "env" and any(credentials.is_credential(*leaf) for leaf in found):
        return f"hidden{list(dict.fromkeys(repr(point[path]) for point in points)).index(repr(value)) + 1}"
    return plain(value)


def _starting_from(source: Trial | None, trial: Trial) -> Trial:
    if source is None:
        return trial
    inherited = source.recipe | {"budget": source.settings.stop.describe()}
    recipe = trial.recipe | {SOURCE + entry: text for entry, text in inherited.items()}
    inputs = trial.inputs | {SOURCE + entry: text for entry, text in source.inputs.items()}
    return replace(trial, source=source, recipe=recipe, inputs=inputs)


def _is_leaf(value: Any) -> bool:
    return not isinstance(value, Section) or not value or is_search(value)


def _check_keys(section: Section, known: list[str]) -> None:
    for key in section:
        if key not in known:
            raise SettingError((key,), f"unknown setting. {suggest(key, known)}")


def _named_sections(document: Section, key: str, known: list[str]) -> dict[str, Section]:
    """The variants or the profiles. A name with nothing after it changes nothing."""
    sections = document.get(key) or {}
    if not isinstance(sections, dict):
        raise SettingError(key, "should map names to settings")
    for name, section in sections.items():
        if not isinstance(section, Section | None) or not name.strip():
            raise SettingError((key, name), "should be a name with a mapping of settings")
        try:
            _check_keys(section or Section(), known)
        except SettingError as error:
            raise error.within(key, name) from error
        rewards = (section or Section()).get("rewards")
        for reward in rewards if key == "variants" and isinstance(rewards, dict) else ():
            if rewards[reward] is None:  # type: ignore[index]
                message = "a variant's rewards replace the spec's. Write {} to use this one, or leave it out."
                raise SettingError((key, name, "rewards", reward), message)
    return {name: section or Section() for name, section in sections.items()}


def _shrink_for_smoke(settings: TrialSettings) -> TrialSettings:
    overrides, env_steps = settings.algorithm.smoke_overrides(settings.resources.num_envs)
    briefly = {"episodes": 1, "interval": env_steps}
    return settings.model_copy(
        update={
            "algorithm": settings.algorithm.model_copy(update=overrides),
            "stop": type(settings.stop)(env_steps=env_steps),
            "evaluation": settings.evaluation.model_copy(update=briefly if settings.algorithm.has_policy else {}),
        }
    )
