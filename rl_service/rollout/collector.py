"""The loop that plays an agent's episodes. It returns what happened as a fragment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from ray.rllib.connectors.connector_pipeline_v2 import ConnectorPipelineV2
from torch import Tensor

from rl_service.core.columns import join_columns
from rl_service.core.entries import MASK
from rl_service.core.fragment import Fragment
from rl_service.envs.step import Ending, EnvBatch, Step
from rl_service.networks.inputs import Tensors
from rl_service.rollout.agent import Agent, Decision
from rl_service.rollout.carry import Carry
from rl_service.rollout.connectors import RecallEpisodes, ScoreRewards
from rl_service.rollout.player import Player
from rl_service.rollout.tally import Episode, Tally
from rl_service.seeding import derive_seed


class Rollout(NamedTuple):
    fragment: Fragment[np.ndarray]
    episodes: list[Episode]
    """Those that ended in this fragment, in order."""


class Collector:
    @torch.inference_mode()
    def __init__(self, agent: Agent[Any], envs: EnvBatch, seed: int, first_states: Tensors | None = None) -> None:
        """Starts the episodes. `first_states` replaces, by reward, the states with which the first envs begin."""
        self.agent, self.envs = agent, envs
        self.player, self.tally = Player(agent, seed), Tally(envs.num_envs, agent.spaces.goal)
        self.pipeline = ConnectorPipelineV2(connectors=[RecallEpisodes(), ScoreRewards()])
        envs.info_keys = agent.rewards.info_keys
        self.player.begin(envs.reset(derive_seed(seed, "envs")), first_states)

    @torch.inference_mode()
    def collect(
        self, length: int, explore: bool, env_steps: int = 0, after_step: Callable[[Ending | None], bool] | None = None
    ) -> Rollout:
        """Takes `length` steps in every env, or fewer if `after_step`, which runs before any restart, returns true."""
        player, record = self.player, []
        noise = self.agent.noise((length, self.envs.num_envs), player.generator, explore, env_steps)
        for step_noise in [None] * length if noise is None else noise.unbind():
            before, decision = player.carry, player.decide(step_noise)
            step = self.envs.step(decision.for_env.numpy())
            player.see(step.next_obs, step.died)
            record.append((before, decision, step, player.carry.obs))
            is_enough = after_step and after_step(step.ending)
            if step.ending:
                player.restart(step.ending.envs, step.ending.first_obs)
            if is_enough:
                break
        return self._assemble(*zip(*record, strict=True))

    def _assemble(
        self,
        carries: tuple[Carry, ...],
        decisions: tuple[Decision, ...],
        steps: tuple[Step, ...],
        next_obs: tuple[Tensors, ...],
    ) -> Rollout:
        task_reward = np.array([step.rewards for step in steps], np.float64).reshape(len(steps), -1)
        count = self.tally.add(task_reward, [step.ending for step in steps])
        carry, actions = join_columns(torch.stack, carries), torch.stack([decision.actions for decision in decisions])
        fragment = Fragment(
            obs=_arrays(carry.obs),
            actions=actions.numpy(),
            next_obs=_arrays(join_columns(torch.stack, next_obs)),
            task_reward=task_reward.astype(np.float32),
            died=np.array([step.died for step in steps]) | count.failed,
            states=_arrays(carry.states),
            info=join_columns(np.stack, [step.info for step in steps]),
            rewards=np.empty((*task_reward.shape, 0), np.float32),
            terminated=count.terminated,
            ended=count.ended,
            episode_step=count.episode_step,
            log_prob=self._log_prob(decisions, actions, carry.obs.get(MASK)) if self.agent.keeps_log_prob else None,
        )
        stretch = {"steps": fragment.flat().steps(), "first": torch.from_numpy(count.episode_step == 0)}
        scored = self.pipeline(rl_module=self.agent, batch=stretch, episodes=[])
        fragment.states = {n: x.unflatten(0, task_reward.shape).numpy() for n, x in scored["steps"].states.items()}
        fragment.rewards = scored["rewards"].numpy().reshape(*task_reward.shape, -1)
        return Rollout(fragment, count.episodes)

    def _log_prob(self, decisions: tuple[Decision, ...], actions: Tensor, mask: Tensor | None) -> np.ndarray:
        """From the outputs that acting gave, but once for the whole fragment."""
        outputs, flat_mask = torch.cat([d.outputs for d in decisions]), None if mask is None else mask.flatten(0, 1)
        return self.agent.log_probability(outputs, actions.flatten(0, 1), flat_mask).view(actions.shape[:2]).numpy()


def _arrays(tensors: Tensors) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}
