"""Finds out, from a few steps, what an env does that its spaces do not tell."""

import re
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

from rl_service import plugins
from rl_service.core.entries import MASK
from rl_service.envs.build import Env, build, env_kwargs, is_foreign
from rl_service.envs.describe import check_first_step, describe
from rl_service.envs.generators import Generators
from rl_service.envs.hosts import plain_info, run_apart
from rl_service.envs.serial import SerialBatch
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Arrays, Spaces
from rl_service.envs.vector_api import OneOfVector, autoreset_mode, layers_of, restarts_some
from rl_service.envs.watchdog import StepTimeout
from rl_service.errors import InputError

_STEPS = 4
_NAMES_A_STATISTIC = re.compile(r"mean|var|std|rms|norm|scale|stat|min|max|mu$|sigma|m2|sum|avg|average", re.I)


@dataclass(frozen=True)
class Habits:
    first_info: dict[str, Any]
    num_features: int | None
    """The width of the env's own `features`, for linear methods."""
    step_s: float
    repeats: bool = True
    """Whether one seed gives one episode."""
    is_exclusive: bool = False
    """Whether a process can hold only one, because a second fails or disturbs the first."""
    draws_globally: bool = False
    engine_bytes: int = 0
    """The memory of the processes that it starts."""
    learners: tuple[tuple[str, str], ...] = ()
    """Each wrapper that learns from what passes through it, and whether that is `observations` or `rewards`."""
    restarts_some: bool = False
    """For a vector env: whether we can restart some copies and not the others."""
    restarts_in_step: bool = False


_known: dict[Any, Habits] = {}
_exclusive: set[Any] = set()


def habits_of(settings: EnvSettings) -> Habits:
    """Found once in each process."""
    # Evaluation may add a time limit, which changes none of them.
    unlimited = settings.model_copy(update={"max_episode_steps": None})
    source = settings.id, plugins.folder()
    key = source, repr(unlimited), repr(env_kwargs(unlimited))
    if key not in _known:
        if settings.backend == "subprocess" or source in _exclusive:
            _known[key] = replace(run_apart(settings.step_timeout_s, _study, settings, False), is_exclusive=True)
        else:
            _known[key] = _study(settings, is_foreign(settings))
            _exclusive.update([source] * _known[key].is_exclusive)
    return _known[key]


def needs_own_process(settings: EnvSettings) -> bool:
    return settings.backend == "subprocess" or (is_foreign(settings) and habits_of(settings).is_exclusive)


def random_actions(spaces: Spaces, obs: Arrays, random: np.random.Generator) -> np.ndarray:
    """For `EnvBatch.step`, and only those that the mask allows."""
    layout, rows = spaces.action_layout, len(next(iter(obs.values())))
    scores = random.random((rows, sum(layout.sizes))) + (obs[MASK] if spaces.mask else 0)
    options = np.split(scores, np.cumsum(layout.sizes)[:-1], 1) if layout.sizes else []
    choices = np.array([each.argmax(1) + start for each, start in zip(options, layout.starts, strict=True)], np.int64)
    low = np.where(np.isfinite(layout.low), layout.low, np.minimum(layout.high, 1) - 2)
    high = np.where(np.isfinite(layout.high), layout.high, np.maximum(low, -1) + 2)
    amounts = random.uniform(low, high, (rows, layout.num_amounts)).astype(np.float32)
    actions = (
        choices.T if not layout.num_amounts else np.hstack([choices.reshape(-1, rows).T, amounts], dtype=np.float32)
    )
    return actions.reshape(rows, *spaces.actions.shape or ()) if layout.is_row_shaped else actions


class _Player:
    """Plays the first steps of one env, the same way each time."""

    def __init__(self, env: Env, settings: EnvSettings) -> None:
        self.batch = SerialBatch([env], describe(env, settings))
        self.seconds: list[float] = []

    def play(self, between: Callable[[], object] = lambda: None) -> tuple[list[bytes], list[float]]:
        """Returns the observations and the rewards. Faults after the first step are for training to report."""
        random, obs = np.random.default_rng(0), self.batch.reset(0)
        seen, rewards = list(obs.values()), []
        for _ in range(_STEPS):
            between()
            actions, started = random_actions(self.batch.spaces, obs, random), time.perf_counter()
            try:
                step = self.batch.step(actions)
            except StepTimeout:
                raise
            except Exception:
                break
            self.seconds.append(time.perf_counter() - started)
            obs = step.ending.first_obs if step.ending else step.next_obs
            seen += step.next_obs.values()
            rewards += step.rewards
        return [array.tobytes() for array in seen], rewards


def _study(settings: EnvSettings, tries_two: bool) -> Habits:
    earlier = set(psutil.Process().children())
    with Generators(0), build(settings) as env:
        player = _Player(env, settings)
        info = check_first_step(env, player.batch.spaces, settings.id)
        features = getattr(env.unwrapped, "features", None)
        first = player.play()
        draws = player.batch.generators.has_drawn()
        player.batch.reset(0)
        statistics_then = _statistics_in(env)
        second = player.play()
        player.batch.reset(0)
        habits = Habits(
            first_info=plain_info(info),
            num_features=features.shape[-1] if isinstance(features, np.ndarray) else None,
            step_s=statistics.median(player.seconds or [0]),
            repeats=first == second,
            draws_globally=draws,
            engine_bytes=_memory_of(set(psutil.Process().children()) - earlier),
            learners=_learners(env, settings, statistics_then, first[0] != second[0], first != second),
        )
        if vector := next((layer.envs for layer in layers_of(env) if isinstance(layer, OneOfVector)), None):
            in_step = autoreset_mode(vector) is gym.vector.AutoresetMode.SAME_STEP
            habits = replace(habits, restarts_some=restarts_some(vector), restarts_in_step=in_step)
        is_exclusive = tries_two and not _bears_company(player, settings, first if habits.repeats else None)
    return replace(habits, is_exclusive=is_exclusive)


def _bears_company(player: _Player, settings: EnvSettings, alone: Any) -> bool:
    """Whether a second env can be played between the steps of the first, and leaves those as they were."""
    try:
        with build(settings) as other:
            company = SerialBatch([other], player.batch.spaces)
            random = np.random.default_rng(1)

            def interfere() -> None:
                company.step(random_actions(company.spaces, company.reset(1), random))

            together = player.play(interfere)
    except StepTimeout:
        raise
    except Exception:
        _check_opens_elsewhere(settings)
        return False
    return alone in (None, together)


def _check_opens_elsewhere(settings: EnvSettings) -> None:
    try:
        run_apart(settings.step_timeout_s, _study, settings, False)
    except Exception as error:
        raise InputError(
            f"a second copy of {settings.id} fails while the first is open, even in a process of its own "
            f"({type(error).__name__}: {error}). Training and evaluation need a copy each, however low "
            "resources.num_envs_per_env_runner is, so let each copy choose its own port, file or device."
        ) from error


def _memory_of(processes: set[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _learners(
    env: Env, settings: EnvSettings, earlier: dict[int, str], changes_observations: bool, changes: bool
) -> tuple[tuple[str, str], ...]:
    """Gymnasium's normalisers, and wrappers whose statistics outlast a reset and change what one seed gives."""
    found, now = [], _statistics_in(env)
    for layer in layers_of(env):
        names = {cls.__name__ for cls in type(layer).__mro__ if cls.__module__.startswith("gymnasium.")}
        if names & {"NormalizeObservation", "NormalizeReward"}:
            if layer.update_running_mean:
                found.append((type(layer).__name__, "rewards" if "NormalizeReward" in names else "observations"))
        elif changes and now.get(id(layer)) != earlier.get(id(layer)) and _repeats(layer.env, settings):
            found.append((type(layer).__name__, "observations" if changes_observations else "rewards"))
    return tuple(found)


def _repeats(env: Env, settings: EnvSettings) -> bool:
    with suppress(Exception):
        player = _Player(env, EnvSettings(id=settings.id))
        return player.play() == player.play()
    return False


def _statistics_in(env: Env) -> dict[int, str]:
    def numbers(holder: Any, depth: int) -> list[Any]:
        named = [value for name, value in vars(holder).items() if _NAMES_A_STATISTIC.search(name)]
        arrays = [np.asarray(value).tobytes() for value in named if isinstance(value, float | np.number | np.ndarray)]
        return arrays + [numbers(value, depth - 1) for value in named if depth and hasattr(value, "__dict__")]

    return {id(layer): repr(numbers(layer, 1)) for layer in layers_of(env) if isinstance(layer, gym.Wrapper)}
