"""Adds rewards to a stock AlgorithmConfig, and refuses the combinations that would be silently wrong."""

import functools
from typing import Any

import gymnasium as gym
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils import force_list

from rl_service.envs.goals import goal_of
from rl_service.envs.reading import describe_parts
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces
from rl_service.errors import InputError
from rl_service.ray_internals import custom_connector_builders
from rl_service.rewards.registry import resolve_rewards
from rl_service.rewards.reward_set import RewardSet
from rl_service.stock.learner_connector import PayRewards
from rl_service.stock.runner_connector import RunRewards


def add_rewards(config: Any, rewards: dict[str, dict[str, Any]]) -> Any:
    """Returns a copy of `config` whose agent gets `rewards`, written as in a spec, and no others.

    Call it last, once the env, the connectors, the module and gamma are set.
    """
    _check_config(config)
    sections = resolve_rewards(rewards)
    spaces, uses_replay = _spaces_of(config), isinstance(config, DQNConfig | SACConfig)
    added_width = _check_rewards(RewardSet(sections, spaces), uses_replay)

    class ModuleWithRewards(config.rl_module_spec.module_class):  # type: ignore[name-defined]
        def setup(self) -> None:
            super().setup()
            # As children of the policy's module, reward models travel with RLlib's own weight sync.
            self.rewards = RewardSet(sections, spaces)

    for_runner, for_learner = custom_connector_builders(config)
    gamma = config.gamma

    def runner_connectors(env: Any, spaces: Any = None, device: Any = None) -> list[Any]:
        return [*force_list(for_runner and for_runner(env, spaces, device)), RunRewards(added_width)]

    def learner_connectors(observation_space: Any, action_space: Any) -> list[Any]:
        return [
            *force_list(for_learner and for_learner(observation_space, action_space)),
            PayRewards(gamma, uses_replay),
        ]

    module_spec = config.rl_module_spec
    module_spec.module_class = ModuleWithRewards
    config = config.copy(copy_frozen=False).rl_module(rl_module_spec=module_spec)
    if uses_replay:
        config.callbacks(on_algorithm_init=[*force_list(config.callbacks_on_algorithm_init), _replay_infos])
    return config.env_runners(env_to_module_connector=runner_connectors).learners(learner_connector=learner_connectors)


def _replay_infos(*, algorithm: Any, **_: Any) -> None:
    """Raw rewards travel in each step's info, which RLlib's algorithms do not ask their replay for."""
    buffer = algorithm.local_replay_buffer
    buffer.sample = functools.partial(buffer.sample, include_infos=True)


def _check_config(config: Any) -> None:
    if not isinstance(config, PPOConfig | APPOConfig | DQNConfig | SACConfig):
        raise InputError(
            f"add_rewards takes a PPOConfig, APPOConfig, DQNConfig or SACConfig, not {type(config).__name__}"
        )
    faults = {
        "it needs the new API stack": not config.enable_env_runner_and_connector_v2,
        "it needs a single agent with one module": config.is_multi_agent
        or not isinstance(config.rl_module_spec, RLModuleSpec),
        "set the env first": config.env is None,
        "with several Learners, their reward models would drift apart": config.num_learners > 1,
        "aggregator actors would train copies of the reward models": config.num_aggregator_actors_per_learner > 0,
        "RLlib's replay sums an n_step window before it can be rescored, so n_step must be 1": getattr(
            config, "n_step", 1
        )
        != 1,
        "actions must be normalised, as reward models expect them": not config.normalize_actions,
    }
    for reason, applies in faults.items():
        if applies:
            raise InputError(f"add_rewards cannot be used with this config: {reason}")
    if config.rl_module_spec.module_class.__name__ == "ModuleWithRewards":
        raise InputError("this config has rewards already. List them all in one call of add_rewards.")


def _spaces_of(config: Any) -> Spaces:
    """What the module would see after the config's own connectors."""
    runner = SingleAgentEnvRunner(config=config.copy(copy_frozen=False).env_runners(num_envs_per_env_runner=1))
    try:
        observations, actions = runner.get_spaces()[DEFAULT_MODULE_ID]
        time_limit = getattr(runner.env.spec, "max_episode_steps", None)
        is_recurrent = runner.module.is_stateful()
    finally:
        runner.stop()
    if not isinstance(observations, gym.spaces.Box) or is_recurrent:
        raise InputError("add_rewards needs a feed-forward module on Box observations. FlattenObservations makes one.")
    goal = goal_of(config.env) if isinstance(config.env, str) else None
    return Spaces(describe_parts(observations, EnvSettings(id="stock")), actions, time_limit, goal=goal)


def _check_rewards(rewards: RewardSet, uses_replay: bool) -> int:
    """Returns how many values the rewards add to the observation."""
    added = sum(part.width for name, part in rewards.policy_parts.items() if name not in rewards.spaces.parts)
    if added and len(rewards.spaces.parts["obs"].shape) != 1:
        raise InputError(f"{', '.join(rewards.observed)} adds to the observation, which must therefore be a flat Box")
    for name, reward in rewards.by_name.items():
        if uses_replay and reward.counts_steps:
            raise InputError(f"{name} must see each step once, and RLlib's replay shows steps many times. Use PPO.")
        if uses_replay and reward.max_replay_age:
            raise InputError(f"{name} needs replay of a bounded age, which RLlib's does not offer. Use PPO.")
        if isinstance(reward.settings.weight, list):
            raise InputError(f"the weight of {name} is a schedule, which only rl-service's own algorithms follow")
        if reward.states_to_try(at_start=True) is not None:
            raise InputError(f"{name} would have to play episodes before training, which only `rl-service tune` does")
    return added
