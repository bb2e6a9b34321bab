"""Brings the trials of format 1, which release 0.1.0 wrote, up to format 2.

Format 1 kept no recipe, and wrote settings as JSON, which loses infinities and integer keys. What it did not record
is taken to be unchanged. `tune` then records it, so that later changes are noticed.
"""

import json
from contextlib import suppress
from typing import Any

from rl_service import plugins
from rl_service.envs.format1 import as_trained as env_as_trained
from rl_service.envs.goals import goal_of
from rl_service.rewards.base import WaveSettings
from rl_service.rewards.registry import reward_class
from rl_service.rewards.reward_set import RewardSet
from rl_service.spec.checks import check_trial
from rl_service.spec.model import TrialSettings
from rl_service.spec.recipe import SOURCE, WEIGHTS, Recipe, is_behaviour, settings_entries, with_weights
from rl_service.spec.trial import Trial
from rl_service.store.folder import stored_settings

# Format 1 stored every default, so the versions that changed only defaults are still those of its trials.
_VERSIONS = {"ICM": 4, "RND": 3, "Count": 3}
_DEFAULTS_THEN: dict[str, dict[str, Any]] = {
    "task": {"normalize": "none"},
    "icm": {"normalize": "none", "feature_size": 288, "hiddens": [256], "octaves": 0, "lr": 1e-3},
    "rnd": {"normalize": "scale", "octaves": 0},
    "count": {"normalize": "none", "bin_width": 0.1},
}


def recipe(record: dict[str, Any], files: plugins.Bundle, trial: Trial) -> Recipe:
    """Of the stored trial, with its gaps filled from today's `trial`."""
    stored = stored_settings(record)
    if list(stored["rewards"]) != list(trial.settings.rewards):
        return trial.recipe | {"rewards": ", ".join(stored["rewards"])}
    plugins.activate(trial.files)
    stored, today = without_waves(stored), trial.settings.as_data()
    for section in ("env", "rewards"):
        stored = stored | {section: _restored(stored[section], today[section])}
    try:
        entries = _entries_with_todays_defaults(TrialSettings.model_validate(stored), trial)
    except ValueError:
        return trial.recipe | {"settings": "ones that are no longer valid"}
    if WEIGHTS in trial.recipe and "start_from.run" in entries:
        entries = with_weights(entries, trial.recipe[WEIGHTS])
    unrecorded = (e for e in trial.recipe if e.startswith(("file ", "package ", "missing ")) and not is_behaviour(e))
    entries |= {e: trial.recipe[e] for e in unrecorded}
    # Whole packages were kept then, of which only the imported modules count now.
    counted = (name for name in files if f"file {name}" in entries or not name.endswith(".py"))
    entries |= {f"file {name}": plugins.fingerprint(name, files[name]) for name in counted}
    if trial.source and (stored["start_from"] or {}).get("spec"):
        # Whether the source is still the same is told from the weights in `start/`.
        entries |= {e: text for e, text in trial.recipe.items() if e.startswith(SOURCE) and not is_behaviour(e)}
    return entries | _behaviours(trial, record["versions"])


def without_waves(stored: dict[str, Any]) -> dict[str, Any]:
    """Stored settings that name no `octaves` had none. The trial's files must be active."""
    rewards = {
        name: {"octaves": 0} | section if issubclass(reward_class(name).Settings, WaveSettings) else section
        for name, section in stored["rewards"].items()
    }
    return stored | {"rewards": rewards}


def as_trained(settings: TrialSettings) -> TrialSettings:
    """With the env read as it was then. This builds the env, so its files must be active."""
    env = env_as_trained(settings.env, getattr(settings.algorithm, "normalize_observations", False))
    return settings if env is settings.env else settings.model_copy(update={"env": env})


def _entries_with_todays_defaults(stored: TrialSettings, trial: Trial) -> Recipe:
    """Where the spec leaves a setting to its default, and that has changed, it is we who differ and not the spec."""
    entries, today = settings_entries(stored), settings_entries(trial.settings)
    for reward, section in stored.rewards.items():
        for name, then in _DEFAULTS_THEN.get(reward, {}).items():
            if section[name] == then and trial.settings.rewards[reward][name] in (None, "balance"):
                entries.pop(entry := f"rewards.{reward}.{name}", None)
                entries |= {entry: today[entry]} if entry in today else {}
                # Some defaults depend on the env, and may come to what they were.
                if not (built := _rewards_of(trial)) or getattr(built.by_name[reward].settings, name) != then:
                    entries[f"behaviour '{entry} defaults to {then}'"] = "present"
    if "algorithm.normalize_values" not in today:
        # Today's recipe has a behaviour entry for it.
        entries.pop("algorithm.normalize_values", None)
    if entries.get(entry := "algorithm.precision") == "'float32'" and entry not in today:
        # It is one of the precisions that `auto` stands for.
        del entries[entry]
    algorithm: Any = stored.algorithm
    if stored.start_from and algorithm.initialised_weights():
        # The source's noise overrode whatever was set, as it still does where nothing is.
        for entry in {"algorithm.initial_alpha", "algorithm.initial_log_std"} - today.keys():
            entries.pop(entry, None)
    if entries.get(entry := "algorithm.initial_alpha") == "1.0" and entry not in today:
        del entries[entry]
    if entries.get(entry := "algorithm.initial_log_std") == "0.0" and entry not in today:
        del entries[entry]
        if (
            algorithm.default_log_std(stored.rewards)
            and (built := _rewards_of(trial))
            and built.spaces.action_layout.num_amounts
        ):
            entries[f"behaviour '{entry} defaults to 0'"] = "present"
    return entries


def _rewards_of(trial: Trial) -> RewardSet | None:
    """None on a machine that cannot build the env."""
    with suppress(Exception):
        return check_trial(trial.settings, trial.files)[1]
    return None


def _restored(stored: Any, today: Any) -> Any:
    """Today's value wherever format 1 would have written the same for both."""
    if json.loads(json.dumps(today), parse_constant=lambda name: None) == stored:
        return today if isinstance(today, dict | list | tuple) or stored is None else stored
    if isinstance(stored, dict) and isinstance(today, dict):
        return {key: _restored(value, today[key]) if key in today else value for key, value in stored.items()}
    if isinstance(stored, list) and isinstance(today, list) and len(stored) == len(today):
        return list(map(_restored, stored, today, strict=True))
    return stored


def _behaviours(trial: Trial, versions: dict[str, str]) -> Recipe:
    packages = (entry for entry in trial.recipe if entry.startswith("package ") and is_behaviour(entry))
    entries = {entry: versions.get(entry.split()[1].replace("_", "-"), trial.recipe[entry]) for entry in packages}
    plugins.activate(trial.files)
    for name in trial.settings.rewards:
        owner: Any = next(cls for cls in reward_class(name).__mro__ if "version" in vars(cls))
        is_ours = owner.__module__.startswith("rl_service.")
        if (version := _VERSIONS.get(owner.__name__, 1) if is_ours else owner.version) != 1:
            entries[f"behaviour version of {name}"] = str(version)
    # A machine that cannot build the env can still report on it, and cannot train on.
    with suppress(Exception):
        if as_trained(trial.settings) is not trial.settings:
            entries["behaviour 'the reading of observations and masks in release 0.1'"] = "present"
    if "smirl" in trial.settings.rewards and goal_of(trial.settings.env.id):
        entries["behaviour 'SMiRL charges a success as a death'"] = "present"
    if "icm" in trial.settings.rewards and (built := _rewards_of(trial)) and not built.spaces.action_layout.is_bounded:
        entries["behaviour 'ICM sees unbounded actions clipped'"] = "present"
    if trial.source:
        entries |= {SOURCE + entry: text for entry, text in _behaviours(trial.source, versions).items()}
    return entries
