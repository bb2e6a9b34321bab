"""Builds a trial's env and rewards once and takes a step, to find faults before Ray starts."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch

from rl_service import plugins
from rl_service.algorithms.online.settings import TDSettings
from rl_service.algorithms.registry import learner_class
from rl_service.envs.make import describe, make_env
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces
from rl_service.errors import InputError, SettingError
from rl_service.rewards.reward_set import RewardSet
from rl_service.rewards.trying import try_rewards
from rl_service.spec.model import TrialSettings


class Probe(NamedTuple):
    spaces: Spaces
    bytes_per_env: int
    num_features: int
    """For linear methods: the width of the env's own `features`, or else of a one-hot state."""
    info: dict[str, Any]
    """Of the first step."""


_probes: dict[Any, Probe] = {}
_reward_sets: dict[Any, RewardSet] = {}
_tried_networks: set[Any] = set()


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
    rewards_key = (env_key, repr(settings.rewards), settings.resources.num_shards)
    if rewards_key not in _reward_sets:
        with _blaming("rewards", ", ".join(settings.rewards)):
            rewards = RewardSet(settings.rewards, probe.spaces)
            try_rewards(rewards, probe.info, settings.resources.num_shards)
            _reward_sets[rewards_key] = rewards
    _try_networks(settings, probe.spaces, rewards_key)
    return probe, _reward_sets[rewards_key]


def _try_networks(settings: TrialSettings, spaces: Spaces, key: Any) -> None:
    """Only a user's own, since building an agent imports RLlib."""
    algorithm = settings.algorithm
    encoder = getattr(algorithm, "encoder", None)
    if (":" in algorithm.name or encoder) and (key := (key, repr(algorithm))) not in _tried_networks:
        logging.getLogger("ray._common.deprecation").setLevel(logging.ERROR)
        with _blaming("algorithm", encoder["name"] if encoder else algorithm.name), torch.no_grad():
            agent = learner_class(algorithm.name).Agent.spec(algorithm, settings.rewards, spaces).build()
            agent.act({name: torch.from_numpy(part.blank(3)) for name, part in agent.parts.items()}, None)
        _tried_networks.add(key)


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
        observation, info = env.reset(seed=0)
        _check_observation(observation, spaces, f"{settings.id}: reset()")
        env.action_space.seed(0)
        mask = spaces.mask
        action = mask.first_allowed(mask.read(env, observation, info)) if mask else env.action_space.sample()
        observation, reward, _, _, info = env.step(action)
        _check_observation(observation, spaces, f"{settings.id}: step()")
        if np.size(reward) != 1:
            raise InputError(f"{settings.id}: step() must return one reward, not {reward!r}")
        # An engine such as ViZDoom's lives in a process of its own.
        engines = psutil.Process().children() if hasattr(env.unwrapped, "game") else []
        features = getattr(env.unwrapped, "features", None)
        width = features.shape[-1] if isinstance(features, np.ndarray) else sum(p.width for p in spaces.parts.values())
        return Probe(spaces, max((engine.memory_info().rss for engine in engines), default=0), width, info)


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
