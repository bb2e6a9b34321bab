"""How the arms of a comparison differ: in their settings, in their env, and in the method that they stand for."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from rl_service import credentials
from rl_service.report.results import Arm
from rl_service.report.text import MISSING
from rl_service.spec.trial import Trial

# They decide neither what is learned nor what is measured.
_IMMATERIAL = ("checkpoints", "files", "evaluation.video", "evaluation.interval", "env.step_timeout_s")


def differing_settings(arms: list[Arm]) -> list[dict[str, str]]:
    """For each arm, its value of each setting that is not the same in all the arms that have it."""
    settings = [dict(_entries(arm.trial)) for arm in arms]
    seen: dict[str, set[str]] = defaultdict(set)
    for entries in settings:
        for name, text in entries.items():
            seen[name].add(text)
    # Another algorithm or reward has other settings, as its name says. A kwarg that only some arms give is news.
    partial = {name for name in seen if ".kwargs." in name and any(name not in entries for entries in settings)}
    names = [name for name, texts in seen.items() if len(texts) > 1 or name in partial]
    return [{name: entries.get(name, MISSING) for name in names} for entries in settings]


def _entries(trial: Trial) -> Iterator[tuple[str, str]]:
    data = trial.settings.as_data()
    yield "rewards", " + ".join(trial.settings.rewards)
    yield from _flat(data | {"stop": trial.settings.stop.describe()}, "")
    yield from ((entry, text[:8]) for entry, text in trial.recipe.items() if entry.startswith("file "))


def _flat(section: dict[Any, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        name = f"{prefix}{key}"
        if name in _IMMATERIAL or name.startswith("resources.num_cpus"):
            continue
        if isinstance(value, dict) and name not in ("start_from", "evaluation.env"):
            yield from _flat(value, f"{name}.")
        else:
            shown = {k: v for k, v in value.items() if v} if isinstance(value, dict) else value
            yield name, credentials.redact(MISSING if value is None else str(shown))


def tasks_of(arms: list[Arm]) -> list[str]:
    """The env that each arm is evaluated in: its id, and what tells it from others with that id."""
    envs = [arm.trial.settings.evaluation_env for arm in arms]
    options = [env.kwargs | {"max_episode_steps": env.max_episode_steps} for env in envs]
    names = []
    for env, own in zip(envs, options, strict=True):
        twins = [others for other, others in zip(envs, options, strict=True) if other.id == env.id]
        shown = [f"{k}={v}" for k, v in own.items() if v is not None and any(each.get(k) != v for each in twins)]
        names.append(credentials.redact(f"{env.id} ({', '.join(sorted(shown))})" if shown else env.id))
    return names


def methods_of(arms: list[Arm], tasks: list[str]) -> dict[str, dict[str, Arm]]:
    """Each method's arm in each task. Arms are matched by the naming that follows most of them through all tasks."""
    namings: list[Callable[[Arm, dict[str, str]], str]] = [
        lambda arm, _: _without_env(arm.trial) if arm.trial.variant != "default" else "",
        lambda arm, _: f"{arm.trial.settings.algorithm.name} with {arm.trial.settings.reward_sum()}",
        lambda arm, _: f"{arm.trial.spec}: {_without_env(arm.trial)}",
        lambda _, own: ", ".join(f"{k}={v}" for k, v in own.items() if k.startswith(("algorithm", "rewards"))),
    ]
    differences = differing_settings(arms)
    candidates = []
    for naming in namings:
        found: dict[str, list[tuple[str, Arm]]] = defaultdict(list)
        for arm, task, own in zip(arms, tasks, differences, strict=True):
            found[naming(arm, own)].append((task, arm))
        whole = {
            n: dict(pairs) for n, pairs in found.items() if n and len(pairs) == len(dict(pairs)) == len(set(tasks))
        }
        candidates.append(whole)
    return max(candidates, key=len)


def _without_env(trial: Trial) -> str:
    return replace(trial, point={path: value for path, value in trial.point.items() if not path.startswith("env")}).arm
