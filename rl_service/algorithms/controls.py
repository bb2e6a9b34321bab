"""Policies that learn nothing, to compare with. Their reward models still train, on what they see."""

from typing import Any

import torch
from torch import Tensor

from rl_service.algorithms.config import ArrayConfig
from rl_service.algorithms.learner import ArrayLearner
from rl_service.algorithms.module import AgentModule
from rl_service.algorithms.optimizer import FlatAdam
from rl_service.networks.actions import Amounts, Choices
from rl_service.networks.inputs import Tensors
from rl_service.rewards.reward_set import Columns
from rl_service.rollout.columns import map_columns, split_rows

_MINIBATCH_SIZE = 256


class ControlModule(AgentModule):
    def build_networks(self) -> None:
        actions = self.actions
        # The outputs from which `choose` picks the action that does nothing.
        self.idle = torch.zeros(1, actions.width)
        if isinstance(actions, Amounts):
            self.idle -= actions.centre / actions.radius.clamp(min=1e-30)
        elif isinstance(actions, Choices) and self.rewards.spaces.noop_action is not None:
            self.idle[0, self.rewards.spaces.noop_action - int(actions.start)] = 1

    def noise(self, shape: tuple[int, ...], generator: torch.Generator, explore: bool, env_steps: int) -> Tensor | None:
        """A random policy has no greedy form."""
        if self.settings.name == "noop":
            return None
        return 2 * torch.rand(*shape, self.actions.width, generator=generator) - 1

    def act(self, obs: Tensors, noise: Tensor | None) -> Tensor:
        rows = next(iter(obs.values())).shape[0]
        return self.actions.choose(self.idle.expand(rows, -1) if noise is None else noise)


class ControlLearner(ArrayLearner):
    def make_optimizers(self) -> dict[str, FlatAdam]:
        return {}

    def learn(self, fragment: Columns, steps: Columns, env_steps: int) -> None:
        if self.rewards.trained:
            order = self.random.permutation(len(steps["actions"]))
            for batch in split_rows(map_columns(lambda x: x[order], self.reward_steps(steps)), _MINIBATCH_SIZE):
                self.train_on(batch)

    def agent_loss(self, batch: Columns) -> None:
        """There is no policy to train."""

    def compute_loss_for_module(self, **kwargs: Any) -> None:
        """RLlib requires it."""


class ControlConfig(ArrayConfig):
    module_class = ControlModule
    default_learner_class = ControlLearner
