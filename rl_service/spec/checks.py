"""Builds a trial's env and rewards once and takes a step, to find faults before Ray starts."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch

from rl_service import plugins
from rl_service.algorithms.online.settings import TDSettings
from rl_service.envs.make import describe, make_env
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces
from rl_service.errors import InputError, SettingError
from rl_service.rewards.reward_set import RewardSet
from rl_service.spec.model import TrialSettings

_PROBE_ROWS = 3


class Probe(NamedTuple):
    spaces: Spaces
    bytes_per_env: int
    num_features: int
    """For linear methods: the width of the env's own `features`, or else of a one-hot state."""


_probes: dict[Any, Probe] = {}
_reward_sets: dict[Any, RewardSet] = {}


def check_trial(settings: TrialSettings, files: plugins.Bundle) -> tuple[Probe, RewardSet]:
    """Each distinct env and set of rewards is tried once, however many trials share it."""
    plugins.activate(files)
    env_key = (settings.env.model_dump_json(), *files.values())
    if env_key not in _probes:
        with _blaming("env", settings.env.id):
            _probes[env_key] = _probe(settings.env)
    probe = _probes[env_key]
    try:
        settings.algorithm.check(probe.spaces, settings.resources)
    except SettingError as error:
        raise error.within("algorithm") from error
    if isinstance(settings.algorithm, TDSettings):
        settings.algorithm.check_features(probe.num_features)
    rewards_key = (env_key, repr(settings.rewards))
    if rewards_key not in _reward_sets:
        with _blaming("rewards", ", ".join(settings.rewards)):
            _reward_sets[rewards_key] = _try_rewards(RewardSet(settings.rewards, probe.spaces))
    return probe, _reward_sets[rewards_key]


@contextmanager
def _blaming(section: str, name: str) -> Iterator[None]:
    try:
        yield
    except SettingError:
        raise
    except InputError as error:
        raise SettingError(section, str(error)) from error
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if plugins.is_bundled(f.filename)]
        where = f"{frames[-1].filename.rpartition('/')[2]}, line {frames[-1].lineno}," if frames else name
        cause = " ".join(str(error).partition(" was raised from the environment creator")[0].split())
        raise SettingError(section, f"{where} raised {type(error).__name__}: {cause:.300}") from error


def _probe(settings: EnvSettings) -> Probe:
    with make_env(settings) as env:
        spaces = describe(env, settings)
        observation, _ = env.reset(seed=0)
        _check_observation(observation, spaces, f"{settings.id}: reset()")
        env.action_space.seed(0)
        observation, reward, *_ = env.step(env.action_space.sample())
        _check_observation(observation, spaces, f"{settings.id}: step()")
        if np.size(reward) != 1:
            raise InputError(f"{settings.id}: step() must return one reward, not {reward!r}")
        # An engine such as ViZDoom's lives in a process of its own.
        engines = psutil.Process().children() if hasattr(env.unwrapped, "game") else []
        features = getattr(env.unwrapped, "features", None)
        width = features.shape[-1] if isinstance(features, np.ndarray) else sum(p.width for p in spaces.parts.values())
        return Probe(spaces, max((engine.memory_info().rss for engine in engines), default=0), width)


def _check_observation(observation: Any, spaces: Spaces, source: str) -> None:
    for name, part in spaces.parts.items():
        try:
            value = np.asarray(part.pick(observation), np.float64)
        except LookupError, TypeError, ValueError:
            raise InputError(f"{source} returned no numbers for '{name}', which its space declares") from None
        if value.shape != part.shape:
            raise InputError(f"{source} returned '{name}' with shape {value.shape}, and its space has {part.shape}")
        slack = 1e-5 * (1 + np.abs(value))
        outside = ~((value >= part.low - slack) & (value <= part.high + slack))
        if part.dtype.kind != "f":
            outside |= value % 1 != 0
        if outside.any():
            bounds = f"[{part.low[outside][0]:g}, {part.high[outside][0]:g}], {part.dtype}"
            raise InputError(f"{source} returned {value[outside][0]:g} in '{name}', outside its space ({bounds})")


def _try_rewards(rewards: RewardSet) -> RewardSet:
    obs = {name: torch.from_numpy(part.blank(_PROBE_ROWS)) for name, part in rewards.spaces.parts.items()}
    actions, generator = next(iter(rewards.by_name.values())).actions, torch.Generator()
    died = torch.zeros(_PROBE_ROWS, dtype=torch.bool)
    with torch.no_grad():
        states = rewards.begin(obs, generator)
        advanced = rewards.advance(states, obs, died)
        steps = {"obs": obs, "next_obs": obs, "died": died, "task_reward": died.float(), "states": states}
        steps["actions"] = actions.choose(actions.noise((_PROBE_ROWS,), generator))
        rewards.score(steps)
    for name, state in states.items():
        if state.shape != (_PROBE_ROWS, rewards.state_widths[name]) or advanced[name].shape != state.shape:
            raise InputError(f"{rewards.references[name]}: begin() and advance() must return [batch, width]")
    losses = rewards.losses(steps)
    for name in rewards.trained:
        if name not in losses or losses[name].shape != ():
            raise InputError(f"{rewards.references[name]} has weights to train, so loss() must return a scalar")
    return rewards
