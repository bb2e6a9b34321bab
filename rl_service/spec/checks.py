"""Builds a trial's env and rewards once and takes a step, to find faults before Ray starts."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from rl_service import plugins
from rl_service.algorithms.online.settings import TDSettings
from rl_service.algorithms.registry import learner_class
from rl_service.envs.faults import EnvFault
from rl_service.envs.habits import habits_of
from rl_service.envs.make import probe_spaces
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces
from rl_service.errors import InputError, SettingError
from rl_service.rewards.reward_set import RewardSet
from rl_service.rewards.trying import try_rewards
from rl_service.rollout.coverage import num_dimensions
from rl_service.spec.figures import MapFigure
from rl_service.spec.model import TrialSettings

_IN_PLACE_OF_A_WRAPPER = {
    "observations": "algorithm.normalize_observations: true",
    "rewards": "rewards.task.normalize: scale",
}
_BYTES_PER_ENV_PROCESS = 80 * 2**20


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
    env_key, probe = _probe_once(settings.env, files)
    if settings.evaluation.env:
        try:
            _refuse_other_spaces(probe.spaces, _probe_once(settings.evaluation.env, files)[1].spaces)
        except SettingError as error:
            raise error.within("evaluation") from error.__cause__
    try:
        settings.algorithm.check(probe.spaces, settings.resources)
    except SettingError as error:
        raise error.within("algorithm") from error
    if isinstance(settings.algorithm, TDSettings):
        settings.algorithm.check_features(probe.num_features)
    rewards_key = (env_key, repr(settings.rewards), settings.resources.num_shards)
    if rewards_key not in _reward_sets:
        with blaming("rewards", ", ".join(settings.rewards)):
            rewards = RewardSet(settings.rewards, probe.spaces)
            try_rewards(rewards, probe.info, settings.resources.num_shards)
            _reward_sets[rewards_key] = rewards
    _try_networks(settings, probe.spaces, rewards_key)
    return probe, _reward_sets[rewards_key]


def check_map(figure: MapFigure, settings: TrialSettings, files: plugins.Bundle) -> None:
    count = num_dimensions(check_trial(settings, files)[0].spaces) if settings.algorithm.has_policy else 0
    if max(figure.map) >= count:
        subject = f"{settings.algorithm.name} on {settings.env.id}"
        raise SettingError("map", f"{subject} keeps {count} of the observation's numbers, which are counted from 0")


def _probe_once(env: EnvSettings, files: plugins.Bundle) -> tuple[Any, Probe]:
    key = (env.model_dump_json(), *files.values())
    if key not in _probes:
        with blaming("env", env.id):
            _probes[key] = _probe(env)
    return key, _probes[key]


def _refuse_other_spaces(trained: Spaces, evaluated: Spaces) -> None:
    def describe(spaces: Spaces) -> str:
        parts = (
            f"{name} {list(part.stacked_shape)} of {part.dtype} as {part.kind} ({part.width} inputs a frame)"
            for name, part in spaces.parts.items()
        )
        mask = f", masked by {spaces.mask.source}" if spaces.mask else ""
        return f"observations {', '.join(parts)} and actions {spaces.actions}{mask}"

    if describe(trained) != describe(evaluated):
        raise SettingError("env", f"the policy is trained for {describe(trained)}, and this has {describe(evaluated)}")


def _try_networks(settings: TrialSettings, spaces: Spaces, key: Any) -> None:
    """Only a user's own, since building an agent imports RLlib."""
    algorithm = settings.algorithm
    encoder = getattr(algorithm, "encoder", None)
    if (":" in algorithm.name or encoder) and (key := (key, repr(algorithm))) not in _tried_networks:
        with blaming("algorithm", encoder["name"] if encoder else algorithm.name), torch.no_grad():
            agent = learner_class(algorithm.name).Agent.spec(algorithm, settings.rewards, spaces).build()
            agent.act({name: torch.from_numpy(part.blank(3)) for name, part in agent.parts.items()}, None)
        _tried_networks.add(key)


@contextmanager
def blaming(section: str, name: str) -> Iterator[None]:
    try:
        yield
    except SettingError:
        raise
    except (InputError, EnvFault) as error:
        raise SettingError(section, str(error)) from error
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if plugins.name_in_bundle(f.filename)]
        where = f"{frames[-1].filename.rpartition('/')[2]}, line {frames[-1].lineno}," if frames else name
        cause = " ".join(str(error).partition(" was raised from the environment creator")[0].split())
        last = traceback.extract_tb(error.__traceback__)[-1]
        cause = cause or f"at `{last.line}` in {last.filename}"
        raise SettingError(section, f"{where} raised {type(error).__name__}: {cause:.300}") from error


def _probe(settings: EnvSettings) -> Probe:
    habits, spaces = habits_of(settings), probe_spaces(settings)
    for wrapper, learned in habits.learners:
        raise SettingError(
            "env.wrappers" if settings.wrappers else "env.id",
            f"{wrapper} learns statistics of the {learned} in each copy of the env, and no checkpoint, evaluation or "
            f"export would have them. Remove it, and set {_IN_PLACE_OF_A_WRAPPER[learned]}.",
        )
    width = habits.num_features or sum(part.width for part in spaces.parts.values())
    own_process = _BYTES_PER_ENV_PROCESS if habits.is_exclusive else 0
    return Probe(spaces, habits.engine_bytes + own_process, width, habits.first_info)
