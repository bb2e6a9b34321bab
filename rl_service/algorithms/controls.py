"""Policies that learn nothing, to compare with. Their reward models still train, on what they see."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_service.algorithms.learner import ArrayLearner, Batch
from rl_service.algorithms.settings import ControlSettings
from rl_service.core.columns import select, split_rows
from rl_service.core.fragment import Fragment
from rl_service.networks.actions import Choices
from rl_service.networks.inputs import Tensors
from rl_service.rollout.agent import Agent

_MINIBATCH_SIZE = 256


class ControlAgent(Agent[ControlSettings]):
    recordable = True

    def build(self) -> None:
        self.idle = self.actions.idle()
        if isinstance(self.actions, Choices) and self.spaces.noop_action is not None:
            self.idle[0, self.spaces.noop_action - self.actions.layout.starts[0]] = 1

    def noise(self, shape: tuple[int, ...], generator: torch.Generator, explore: bool, env_steps: int) -> Tensor | None:
        """A random policy has no greedy form."""
        if self.settings.name == "noop":
            return None
        return 2 * torch.rand(*shape, self.actions.width, generator=generator) - 1

    def encode(self, obs: Tensors) -> tuple[Tensor, None]:
        return self.idle.expand(next(iter(obs.values())).shape[0], -1), None

    def head(self, features: Tensor) -> Tensor:
        return features

    def choose(self, outputs: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tensor:
        return self.actions.choose(outputs if noise is None else noise, mask)


class Control(ArrayLearner[ControlSettings, ControlAgent, Batch]):
    Settings, Agent = ControlSettings, ControlAgent
    recordable = True

    def learn(self, fragment: Fragment[np.ndarray], steps: Fragment[Tensor], env_steps: int) -> None:
        if self.rewards.trained:
            shuffled = select(steps.steps(), self.random.permutation(len(steps.actions)))
            for batch in split_rows(Batch(shuffled), _MINIBATCH_SIZE):
                self.train_on(batch)

    def agent_losses(self, batch: Batch) -> Sequence[Tensor]:
        return []

    def compute_loss_for_module(self, **kwargs: Any) -> None:
        """RLlib requires it, but there is no policy to train."""
