"""Finds the settings of RLlib that a user has changed, but that would have no effect here."""

from collections.abc import Collection
from typing import Any

from rl_service.errors import InputError, suggest
from rl_service.ray_internals import RENAMED

# Read by our classes, or by the parts of RLlib that we leave as they are.
_HONOURED = """
    class env env_config env_options name rewards trial_seed files probed env_to_module_connector learner_class
    callbacks evaluation_interval evaluation_duration evaluation_config metrics_num_episodes_for_smoothing
    min_time_s_per_iteration min_sample_timesteps_per_iteration log_level log_sys_usage placement_strategy
    custom_resources_for_main_process custom_resources_per_env_runner custom_resources_per_learner
    extra_python_environs_for_driver extra_python_environs_for_worker restart_failed_env_runners
    max_num_env_runner_restarts delay_between_env_runner_restarts_s env_runner_health_probe_timeout_s
    env_runner_restore_timeout_s validate_env_runners_after_construction
"""
_HONOURED_IN_EVALUATION = ("explore", "env_config")
_ADVICE = {
    "clip_rewards": "Give the reward a `clip`.",
    "model": "Use training(hiddens=..., activation=..., recurrent=...).",
    "model_config": "Use training(hiddens=..., activation=..., recurrent=...).",
    "rl_module_spec": "Use training(encoder=...), or write an algorithm of your own.",
    "learner_connector": "The Learner gets what the env-to-module connectors showed the policy.",
    "module_to_env_connector": "Wrap the env in a Gymnasium ActionWrapper.",
    "num_gpus": "Use learners(num_gpus_per_learner=...).",
    "evaluation_num_env_runners": "Evaluation runs in the main process.",
    "evaluation_duration_unit": "Evaluation counts episodes.",
}


def refuse_ignored(config: Any, ours: Collection[str]) -> None:
    """`ours` are the names of the algorithm's own settings and of the resources."""
    defaults, honoured = type(config)().to_dict(), {*_HONOURED.split(), *ours, "lambda"}
    for key, value in config.to_dict().items():
        name = RENAMED.get(key, key)
        # Tune adds a few keys of its own.
        if name in honoured or name.startswith(("callbacks_on_", "__")):
            continue
        if key not in defaults:
            raise InputError(f"{config.name} has no setting '{name}'. {suggest(name, ours)}")
        if value != defaults[key]:
            raise InputError(f"RLlib's {name} would have no effect on {config.name}. {_ADVICE.get(name, '')}".strip())
    if not isinstance(config.env, str):
        raise InputError("env should be an id, as in a spec: a Gymnasium id, module:Id or file.py:Name")
    if not isinstance(config.evaluation_duration, int) or config.evaluation_duration < 1:
        raise InputError(f"evaluation_duration should be a number of episodes, not {config.evaluation_duration!r}")
    if not isinstance(overrides := config.evaluation_config or {}, dict):
        raise InputError("evaluation_config should be a dict, as AlgorithmConfig.overrides gives")
    for name in overrides.keys() - _HONOURED_IN_EVALUATION:
        raise InputError(f"evaluation_config takes {' and '.join(_HONOURED_IN_EVALUATION)}, so {name} has no effect")
