"""`rl-service convert`: makes a spec from a tuned example in RLlib's old YAML."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
from pydantic import ValidationError

from rl_service.credentials import redact
from rl_service.envs.registry import find_spec
from rl_service.errors import InputError, SettingError
from rl_service.settings import first_fault
from rl_service.spec import rllib_names, search
from rl_service.spec.document import dump, parse, plain, read_document
from rl_service.spec.editing import is_search, replace_at
from rl_service.spec.model import Repeats, TrialSettings

_BUDGET_IF_NONE = 1_000_000
_STEP_COUNTS = ("timesteps_total", "num_env_steps_sampled", "num_env_steps_sampled_lifetime")
_RETURNS = ("episode_reward_mean", "episode_return_mean")
_OLD_ATARI = re.compile(r"(\w+?)(NoFrameskip|Deterministic)-v\d")
_NUMBER = re.compile(r"-?\d*\.?\d+([eE][-+]?\d+)?")
_EPSILON = {"initial_epsilon": 1.0, "final_epsilon": 0.02, "epsilon_timesteps": 10_000}


def rllib_experiments(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By name. Empty for a spec of ours."""
    if "run" in document:
        return {"default": document}
    entries = {name: entry for name, entry in document.items() if name not in ("start_from", "variants", "profiles")}
    return {name: entry for name, entry in entries.items() if isinstance(entry, dict) and "run" in entry}


def convert(file: Path) -> tuple[str, list[str]]:
    """Returns the spec, and a line about each thing that it does not say as the file did."""
    document = plain(read_document(file, str(file)))
    if not (experiments := rllib_experiments(document)):
        raise InputError(f"{file} is not in RLlib's old form, in which an experiment has `run`, `env` and `config`")
    notes = [f"{key}: is no experiment" for key in document if key not in experiments and "run" not in document]
    variants, faults = {}, []
    for name, experiment in experiments.items():
        prefix = f"{name}: " if len(experiments) > 1 else ""
        try:
            conversion = _Conversion(experiment)
        except InputError as error:
            faults.append(f"{prefix}{error}")
            continue
        variants[name] = conversion.spec()
        notes += (prefix + note for note in conversion.notes)
    if not variants:
        raise InputError(f"{file}: {'; '.join(faults)}")
    body = next(iter(variants.values())) if len(variants) == 1 else {"variants": variants}
    text = dump({"description": f"Converted from RLlib's {', '.join(variants)}."} | body, compact=True)
    return text, [redact(line) for line in notes + [f"{fault} The experiment is left out." for fault in faults]]


class _Conversion:
    def __init__(self, experiment: dict[str, Any]) -> None:
        self.name, self.notes = str(experiment["run"]).lower(), []
        if self.name not in rllib_names.DEFAULTS:
            raise InputError(f"run: {experiment['run']} has no counterpart here. PPO, DQN and SAC have.")
        for key in ("config", "stop"):
            if not isinstance(experiment.get(key) or {}, dict):
                raise InputError(f"{key}: should be a mapping")
        self.old = dict(_flat(experiment.get("config") or {}))
        """What is still to be carried over."""
        self.defaults = {f"algorithm.{key}": value for key, value in rllib_names.DEFAULTS[self.name].items()}
        self.values: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self._carry_env(experiment.get("env") or self.old.get("env"))
        self._carry_update_rate()
        self._carry_config()
        self._carry_stop(experiment.get("stop") or {})
        self._carry_seeds(experiment.get("num_samples", 1))
        self._drop_what_is_refused()
        left = {f"config.{key}": value for key, value in self.old.items()}
        left |= {key: v for key, v in experiment.items() if key not in ("run", "env", "config", "stop", "num_samples")}
        self.notes += [f"{key}: {value!s:.60} has no counterpart here" for key, value in left.items()]
        self.notes += filter(None, [rllib_names.LACKING.get(self.name)])

    def spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = {"env": {}, "algorithm": {"name": self.name}}
        for path, value in (self.defaults | self.values).items():
            *sections, key = path.split(".")
            if value is not None:
                functools.reduce(lambda section, name: section.setdefault(name, {}), sections, spec)[key] = value
        return spec

    def _set(self, target: str, value: Any, origin: str) -> None:
        if target in self.values and self.values[target] != value:
            self.notes.append(f"{self.origins[target]}: gives way to {origin}")
        self.values[target], self.origins[target] = value, origin

    def _carry_env(self, env: Any) -> None:
        self.old.pop("env", None)
        if not isinstance(env, str) and not is_search(env):
            raise InputError("env: should be an env's id.")
        self.values["env.id"] = _each(env, self._todays_id)
        kwargs = self.old.pop("env_config", None)
        if "ALE/" in str(self.values["env.id"]):
            self.defaults |= {"env.frame_stack": 4, "rewards.task.clip": 1}
            self.defaults |= {"algorithm.hiddens": self.old.pop("hiddens", [512]), "algorithm.activation": "relu"}
            if isinstance(kwargs, dict) and kwargs.pop("frameskip", None):
                self.notes.append("config.env_config.frameskip: is left at 4, the step that RLlib's wrapper took")
        if kwargs:
            self._set("env.kwargs", kwargs, "config.env_config")

    def _todays_id(self, given: Any) -> str:
        old = new = str(given)
        if atari := _OLD_ATARI.fullmatch(old):
            new = f"ALE/{atari[1]}-v5"
        elif versioned := re.fullmatch(r"(.+)-v\d+", old):
            same = [spec for spec in gym.registry.values() if spec.name == versioned[1] and not spec.namespace]
            # MuJoCo's early versions are still registered, and no longer load.
            if same and (old not in gym.registry or "mujoco" in str(same[-1].entry_point)):
                new = max(same, key=lambda spec: spec.version or 0).id
        if new != old:
            self.notes.append(f"env: {old} is now {new}, whose rules may differ")
        try:
            if ":" not in new:
                find_spec(new)
        except SettingError:
            self.notes.append(f"env: {new} is not registered here. Name its class as file.py:Name, or its package.")
        return new

    def _carry_update_rate(self) -> None:
        """RLlib makes one update after each round of sampling, whatever the size of the round."""
        if self.name not in rllib_names.STEPS_BETWEEN_UPDATES:
            return

        def number(default: float, *names: str) -> float:
            return next((self.old[n] for n in names if type(self.old.get(n)) in (int, float) and self.old[n]), default)

        length = number(rllib_names.STEPS_BETWEEN_UPDATES[self.name], "rollout_fragment_length", "sample_batch_size")
        runners = number(1, "num_workers", "num_rollout_workers", "num_env_runners")
        rate = 1 / (length * runners * number(1, "num_envs_per_worker", "num_envs_per_env_runner"))
        if intensity := number(0, "training_intensity"):
            rate = intensity / number(self.defaults.get("algorithm.train_batch_size", 256), "train_batch_size")
        self._set("algorithm.updates_per_env_step", rate, "config.training_intensity")
        for name in ("rollout_fragment_length", "sample_batch_size", "training_intensity"):
            if number(0, name):
                del self.old[name]

    def _carry_config(self) -> None:
        old = self.old
        if self.name == "dqn" and any(f"exploration_config.{name}" in old for name in _EPSILON):
            first, last, steps = (old.pop(f"exploration_config.{name}", value) for name, value in _EPSILON.items())
            self._set("algorithm.epsilon", [[0, first], [steps, last]], "config.exploration_config")
        for name, target in rllib_names.TARGETS.items():
            if name == "evaluation_duration" and old.get("evaluation_duration_unit", "episodes") != "episodes":
                continue
            # In RLlib, null means no limit on the gradient, and elsewhere the default.
            if name in old and ((value := old.pop(name)) is not None or name == "grad_clip"):
                self._set(target, _each(value, rllib_names.VALUES.get(name, lambda same: same)), f"config.{name}")
        for name, target in rllib_names.SAME_AS.items():
            if name in old and old[name] == (self.defaults | self.values).get(target):
                del old[name]

    def _carry_stop(self, stop: dict[str, Any]) -> None:
        for key, value in stop.items():
            name, origin = key.rpartition("/")[2], f"stop.{key}"
            if name in _STEP_COUNTS:
                self._set("stop.env_steps", value, origin)
            elif name == "time_total_s":
                self._set("stop.time_total_s", value, origin)
            elif name in _RETURNS:
                self._set("stop.metric", f"{'eval' if key.startswith('evaluation') else 'episode'}/task_return", origin)
                self._set("stop.above", value, origin)
            else:
                self.notes.append(f"{origin}: {value} has no counterpart here")
        if not self.values.keys() & {"stop.env_steps", "stop.time_total_s"}:
            self.values["stop.env_steps"] = _BUDGET_IF_NONE
            self.notes.append(f"stop: has no limit in steps or time, so it gets one of {_BUDGET_IF_NONE:,} env steps")

    def _carry_seeds(self, repeats: Any) -> None:
        """Tune repeats a grid `num_samples` times, which here is one seed for each."""
        seed = self.old.pop("seed", None)
        if is_search(seed):
            self._set("seeds", next(iter(seed.values())), "config.seed")
        elif type(seed) is int and type(repeats) is int and repeats < 1000:
            self._set("seeds", list(range(seed, seed + repeats)), "config.seed")
        elif repeats != 1:
            self._set("seeds", repeats, "num_samples")

    def _drop_what_is_refused(self) -> None:
        while fault := _first_fault_in(self.spec()):
            path = ".".join(map(str, fault.path))
            target = next((each for each in self.origins if f"{path}.".startswith(f"{each}.")), None)
            if target is None or target.startswith("stop."):
                raise InputError(f"{self.origins.get(str(target), path)}: {fault.message}")
            value, origin = self.values.pop(target), self.origins.pop(target)
            reason = "has no counterpart here" if "unknown setting" in fault.message else f"is refused: {fault}"
            self.notes.append(f"{origin}: {value!s:.60} {reason}")


def _first_fault_in(spec: dict[str, Any]) -> SettingError | None:
    document = parse(dump(spec), "the spec")
    try:
        Repeats.model_validate(plain(document.without(*TrialSettings.model_fields)))
        for point in search.points(document, 1):
            resolved = functools.reduce(lambda doc, entry: replace_at(doc, *entry), point.items(), document)
            TrialSettings.model_validate(plain(resolved.without("seeds")))
    except (ValidationError, SettingError) as error:
        return first_fault(error) if isinstance(error, ValidationError) else error
    return None


def _flat(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict) and not is_search(value) and key not in ("env_config", "multiagent"):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            # YAML 1.1 reads 1e-4 as text, so a program that rewrote the file may have put numbers in quotes.
            is_number = isinstance(value, str) and _NUMBER.fullmatch(value)
            yield f"{prefix}{key}", parse(value, key) if is_number else value


def _each(value: Any, function: Any) -> Any:
    """Reaches into a grid."""
    if is_search(value) and isinstance(options := next(iter(value.values())), list):
        return {next(iter(value)): list(map(function, options))}
    return function(value)
