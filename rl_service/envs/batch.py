"""Chooses the fastest way to step many copies of an env that gives the right results."""

import functools
from typing import Any, Literal, NamedTuple

from gymnasium.envs.registration import load_env_creator

from rl_service.envs import cores
from rl_service.envs.build import build, build_vector, is_foreign, keeps_its_limit, vector_creator, vector_kwargs
from rl_service.envs.generators import Generators
from rl_service.envs.habits import habits_of, needs_own_process
from rl_service.envs.make import probe_spaces
from rl_service.envs.native import NativeBatch
from rl_service.envs.parallel import ParallelBatch
from rl_service.envs.registry import find_spec
from rl_service.envs.serial import SerialBatch
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces
from rl_service.envs.step import EnvBatch
from rl_service.envs.vector import VectorBatch

# The least work for each step that is worth a process. A message there and back takes about a tenth of this.
_SHARE_S = 1e-3


class Plan(NamedTuple):
    kind: Literal["native", "vector", "serial"]
    shares: int = 1
    apart: bool = False
    """Whether every share needs a process other than this one."""


def make_batch(settings: EnvSettings, num_envs: int, spaces: Spaces | None = None) -> EnvBatch:
    """Without `spaces`, one more env is made first, to find them."""
    spaces = spaces or probe_spaces(settings)
    plan = plan_batch(settings, num_envs, spaces, cores.available())
    create = functools.partial(_make_share, settings, spaces, plan.kind)
    if plan.shares == 1 and not plan.apart:
        return create(range(num_envs))
    return ParallelBatch(create, spaces, num_envs, plan.shares, settings.step_timeout_s, works_too=not plan.apart)


def plan_batch(settings: EnvSettings, num_envs: int, spaces: Spaces, num_cores: int) -> Plan:
    # Wrappers expect a single env.
    if settings.backend in ("auto", "vector") and not settings.wrappers and _is_ours(settings):
        return Plan("native")
    apart = needs_own_process(settings)
    if vector_creator(settings) and not settings.wrappers and _steps_together(settings, spaces):
        return Plan("vector", 1, apart)
    if apart:
        return Plan("serial", num_envs, apart)
    if settings.backend == "serial" or min(num_cores, num_envs) == 1:
        return Plan("serial")
    habits = habits_of(settings)
    # The first would give results that depend on the number of cores. The second has processes already.
    if habits.draws_globally or habits.engine_bytes:
        return Plan("serial")
    return Plan("serial", max(1, min(num_cores, num_envs, int(habits.step_s * num_envs / _SHARE_S))))


def describe_plan(settings: EnvSettings, plan: Plan) -> str:
    if plan.kind != "serial":
        return "as one vector env"
    if plan.apart:
        return "with a process for each copy"
    if vector_creator(settings) and settings.wrappers:
        return "one copy at a time, because wrappers take a single env"
    if vector_creator(settings):
        return "one copy at a time. To step them together, honour options['reset_mask'] in reset()"
    return "in one process" + (f", and training will use {plan.shares}" if plan.shares > 1 else "")


def _is_ours(settings: EnvSettings) -> bool:
    return str(find_spec(settings.id).vector_entry_point).startswith("rl_service.")


def _steps_together(settings: EnvSettings, spaces: Spaces) -> bool:
    """Otherwise each copy is a vector env of one, which can be restarted without disturbing the others."""
    if settings.backend == "envpool":
        return True
    habits = habits_of(settings)
    if spaces.mask and spaces.mask.source == "method":
        return False
    return habits.restarts_some or (habits.restarts_in_step and keeps_its_limit(settings))


def _make_share(settings: EnvSettings, spaces: Spaces, kind: str, numbers: range) -> EnvBatch:
    if kind == "native":
        create: Any = load_env_creator(str(find_spec(settings.id).vector_entry_point))
        return NativeBatch(create(num_envs=len(numbers), **vector_kwargs(settings)), spaces)
    with Generators() as generators:
        if kind == "vector":
            envs, limit = build_vector(settings, len(numbers))
            return VectorBatch(envs, spaces, generators, limit)
        checked = is_foreign(settings) or bool(settings.wrappers or settings.kwargs)
        return SerialBatch([build(settings) for _ in numbers], spaces, generators, numbers.start, checked)
