"""Keeps RLlib's episode objects, for a user's connectors and episode callbacks. Only that user pays for them."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core.columns import Columns
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list

from rl_service.envs.describe import describe
from rl_service.envs.make import make_env
from rl_service.envs.serial import SerialBatch
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Arrays, Spaces
from rl_service.errors import InputError
from rl_service.ray_internals import has_connector

_EVENTS = ("environment_created", "episode_created", "episode_start", "episode_step", "episode_end", "sample_end")


def needs_episodes(config: Any) -> bool:
    def is_watched(name: str) -> bool:
        overriding = (getattr(cls, name, None) is not getattr(RLlibCallback, name) for cls in classes)
        return bool(getattr(config, f"callbacks_{name}")) or any(overriding)

    classes = force_list(config.callbacks_class)
    return has_connector(config) or any(is_watched(f"on_{event}") for event in _EVENTS)


def _as_vector_env(envs: list[gym.Env[Any, Any]]) -> gym.vector.SyncVectorEnv:
    """What connectors and callbacks expect to be shown. It is never stepped."""
    return gym.vector.SyncVectorEnv([lambda env=env: env for env in envs])


def _build_connectors(config: Any, env: gym.vector.VectorEnv[Any, Any, Any]) -> Any:
    spaces = {INPUT_ENV_SINGLE_SPACES: (env.single_observation_space, env.single_action_space)}
    return config.build_env_to_module_connector(env=env, spaces=spaces)


def probe_connectors(config: Any) -> Any:
    """The user's pipeline, for a process that steps no env."""
    with make_env(config.env_settings) as env:
        return _build_connectors(config, _as_vector_env([env]))


def spaces_after_connectors(config: Any) -> Spaces:
    with make_env(settings := config.env_settings) as env:
        env.observation_space = _build_connectors(config, _as_vector_env([env])).observation_space
        parts = describe(env, settings.model_copy(update={"action_mask": False})).parts
    return copy.replace(config.env_spaces, parts=parts)


class EpisodeBatch(SerialBatch):
    """The agent gets the observation and the reward as the connectors leave them."""

    def __init__(self, runner: Any, settings: EnvSettings, num_envs: int, explore: bool, metrics: Any) -> None:
        super().__init__([make_env(settings) for _ in range(num_envs)], runner.module.spaces)
        self.runner, self.explore, self.metrics = runner, explore, metrics
        self.vector_env = _as_vector_env(self.envs)
        self.connectors = _build_connectors(runner.config, self.vector_env)
        self.callbacks = [cls() for cls in force_list(runner.config.callbacks_class)]
        self.episodes: dict[int, SingleAgentEpisode] = {}
        self._ended: list[SingleAgentEpisode] = []
        self._shown: Sequence[Any] = ()
        self._call("on_environment_created", env=self.vector_env, env_context=settings.kwargs)

    def reset_each(self, envs: Sequence[int], seeds: Sequence[int | None]) -> list[tuple[Any, ...]]:
        results = super().reset_each(envs, seeds)
        for i, (observation, info) in zip(envs, results, strict=True):
            env = self.envs[i]
            self.episodes[i] = SingleAgentEpisode(
                observation_space=env.observation_space, action_space=env.action_space
            )
            self._tell("on_episode_created", i)
            self.episodes[i].add_env_reset(copy.deepcopy(observation), dict(info))
        self._connect(envs)
        for i in envs:
            self._tell("on_episode_start", i)
        return results

    def step_each(self, actions: Sequence[Any]) -> list[tuple[Any, ...]]:
        results = super().step_each(actions)
        for i, (observation, reward, terminated, truncated, info) in enumerate(results):
            flags = {"terminated": bool(terminated), "truncated": bool(truncated)}
            self.episodes[i].add_env_step(copy.deepcopy(observation), actions[i], reward, dict(info), **flags)
        self._connect(range(self.num_envs))
        for i, episode in self.episodes.items():
            self._tell("on_episode_step", i)
            if episode.is_done:
                self._tell("on_episode_end", i, prev_episode_chunks=[])
                self._ended.append(episode)
        return [(seen, self.episodes[i].get_rewards(-1), *rest) for i, (seen, _, *rest) in enumerate(results)]

    def frames(self, observations: Sequence[Any]) -> Arrays:
        return super().frames(self._shown)

    def end_sample(self) -> None:
        samples, self._ended = [*self._ended, *filter(len, self.episodes.values())], []
        self._call("on_sample_end", samples=samples)

    def _connect(self, envs: Sequence[int]) -> None:
        episodes = [self.episodes[i] for i in envs]
        batch = self.connectors(rl_module=self.runner.module, batch={}, episodes=episodes, explore=self.explore)
        for column in batch.keys() - {Columns.OBS}:
            raise InputError(f"a connector adds '{column}' to the batch, and the policy reads only the observation")
        added = batch.get(Columns.OBS)
        if isinstance(added, dict):
            added = [added[episode.id_,][-1] for episode in episodes]
        self._shown = [episode.get_observations(-1) for episode in episodes] if added is None else added

    def _tell(self, event: str, i: int, **more: Any) -> None:
        shown = {"episode": self.episodes[i], "env": self.vector_env, "rl_module": self.runner.module}
        self._call(event, env_index=i, **shown, **more)

    def _call(self, event: str, **arguments: Any) -> None:
        arguments |= {"env_runner": self.runner, "metrics_logger": self.metrics}
        make_callback(event, self.callbacks, getattr(self.runner.config, f"callbacks_{event}"), kwargs=arguments)
