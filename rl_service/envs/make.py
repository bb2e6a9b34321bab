"""Makes one env from its settings: here, or in a process of its own if it needs one."""

from rl_service.envs.build import Env, build
from rl_service.envs.describe import describe
from rl_service.envs.generators import Generators
from rl_service.envs.habits import needs_own_process
from rl_service.envs.hosts import RemoteEnv, run_apart
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces


def make_env(settings: EnvSettings, render: bool = False) -> Env:
    if needs_own_process(settings):
        return RemoteEnv(settings.step_timeout_s, build, settings, render)
    return build(settings, render)


def probe_spaces(settings: EnvSettings) -> Spaces:
    if needs_own_process(settings):
        return run_apart(settings.step_timeout_s, _probe_here, settings)
    return _probe_here(settings)


def _probe_here(settings: EnvSettings) -> Spaces:
    with Generators(0), build(settings) as env:
        return describe(env, settings)
