"""An agent in the middle of some episodes, whoever steps their envs."""

from typing import Any

import numpy as np
import torch
from ray.rllib.connectors.connector_pipeline_v2 import ConnectorPipelineV2
from torch import Tensor

from rl_service.core.columns import join_columns
from rl_service.core.entries import MASK
from rl_service.envs.spaces import Arrays
from rl_service.errors import InputError
from rl_service.networks.inputs import Tensors
from rl_service.rollout.agent import Agent, Decision
from rl_service.rollout.carry import Carry
from rl_service.rollout.connectors import RememberEpisode, Sight, Start
from rl_service.seeding import derive_seed


class Player:
    """Call `begin`, and then `decide` and `see` in turn."""

    carry: Carry

    def __init__(self, agent: Agent[Any], seed: int) -> None:
        self.agent = agent
        self.generator = torch.Generator().manual_seed(derive_seed(seed, "policy"))
        self.pipeline = ConnectorPipelineV2(connectors=[RememberEpisode()])
        self._remembers = bool(agent.rewards.stacks or agent.rewards.stateful)
        self._choice_starts = np.cumsum([0, *agent.spaces.action_layout.sizes[:-1]])
        self._memory: Tensors = {}

    def begin(self, frames: Arrays, first_states: Tensors | None = None) -> None:
        self.carry = self._begun(frames, first_states)

    def restart(self, envs: np.ndarray, frames: Arrays) -> None:
        rows = torch.from_numpy(envs)
        self.carry = join_columns(lambda x: x[0].index_copy(0, rows, x[1]), [self.carry, self._begun(frames)])

    def decide(self, noise: Tensor | None) -> Decision:
        obs = self.carry.obs
        if MASK in obs and not np.logical_or.reduceat(obs[MASK].numpy(), self._choice_starts, 1).all():
            raise InputError("the action mask allows no action, and yet the episode has not ended")
        decision = self.agent.decide(obs, noise)
        self._memory = decision.memory
        return decision

    def see(self, frames: Arrays, died: np.ndarray) -> None:
        newest = _tensors(frames) | self._memory
        if self._remembers:
            self.carry = self._connect({"frames": newest, "carry": self.carry, "died": torch.from_numpy(died)})
        else:
            self.carry = Carry(newest, {})

    def _begun(self, frames: Arrays, first_states: Tensors | None = None) -> Carry:
        newest = _tensors(frames) | self.agent.blank_memory(len(next(iter(frames.values()))))
        if not self._remembers:
            return Carry(newest, {})
        return self._connect({"frames": newest, "generator": self.generator, "first_states": first_states})

    def _connect(self, batch: Start | Sight) -> Carry:
        carry: Carry = self.pipeline(rl_module=self.agent, batch=batch, episodes=[])["carry"]
        return carry


def _tensors(arrays: Arrays) -> Tensors:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
