"""Deep Q-learning (Mnih et al., 2015), with double Q, dueling and n-step returns as options."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, one_hot, smooth_l1_loss

from rl_service.algorithms.config import ArrayConfig
from rl_service.algorithms.module import AgentModule
from rl_service.algorithms.off_policy import ReplayLearner, frozen_copy
from rl_service.networks.encoder import Encoder
from rl_service.networks.inputs import Inputs, Tensors
from rl_service.networks.perceptron import Perceptron
from rl_service.rewards.reward_set import Columns
from rl_service.settings import value_at

TD_LOSSES = {"huber": smooth_l1_loss, "mse": mse_loss}
_OUTBIDS_ANY_VALUE = 1e30


class QNetwork(nn.Module):
    """Gives [batch, action] values or, with `num_heads`, [batch, action, head]."""

    def __init__(self, inputs: Inputs, settings: Any, num_actions: int, num_heads: int | None = None) -> None:
        super().__init__()
        self.dueling, self.num_heads = settings.dueling, num_heads
        self.encoder = Encoder(inputs)
        num_outputs = (num_actions + self.dueling) * (num_heads or 1)
        self.layers = Perceptron([self.encoder.width, *settings.hiddens, num_outputs], settings.activation)

    def forward(self, inputs: Tensors) -> Tensor:
        outputs = self.layers(self.encoder(inputs))
        if self.num_heads:
            outputs = outputs.view(outputs.shape[0], -1, self.num_heads)
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return advantages + (value - advantages.mean(1, keepdim=True))


class QModule(AgentModule):
    """Epsilon-greedy on a Q-network, or on the last of its heads."""

    training_only = ("target",)

    def build_networks(self) -> None:
        self.q = self.make_q_network()
        self.target = frozen_copy(self.q) if self.settings.target_network else None

    def make_q_network(self) -> QNetwork:
        return QNetwork(self.inputs, self.settings, self.actions.width)

    def noise(self, shape: tuple[int, ...], generator: torch.Generator, explore: bool, env_steps: int) -> Tensor | None:
        if not explore:
            return None
        explores = torch.rand(*shape, 1, generator=generator) < value_at(self.settings.epsilon, env_steps)
        actions = torch.randint(self.actions.width, shape, generator=generator)
        return one_hot(actions, self.actions.width) * explores * _OUTBIDS_ANY_VALUE

    def act(self, obs: Tensors, noise: Tensor | None) -> Tensor:
        values = self.q(self.inputs(obs))
        values = values[..., -1] if self.q.num_heads else values
        return (values if noise is None else values + noise).argmax(1)

    def _forward_train(self, batch: Columns, **kwargs: Any) -> Columns:
        with torch.no_grad():
            next_q = (self.target or self.q)(batch["next_inputs"])
        return {"q": self.q(batch["inputs"]), "next_q": next_q}


class DQNLearner(ReplayLearner):
    followed = "q"

    def compute_loss_for_module(self, *, batch: Columns, fwd_out: Columns, **kwargs: Any) -> Tensor:
        settings = self.settings
        with torch.no_grad():
            if settings.double_q and settings.target_network:
                best = self.agent.q(batch["next_inputs"]).argmax(1, keepdim=True)
                next_value = fwd_out["next_q"].gather(1, best)[:, 0]
            else:
                next_value = fwd_out["next_q"].amax(1)
            target = torch.addcmul(batch["reward"], batch["discount"], next_value)[:, None]
        taken = fwd_out["q"].gather(1, batch["actions"][:, None])
        return self.log("loss/td", TD_LOSSES[settings.td_error_loss_fn](taken, target))


class DQNConfig(ArrayConfig):
    module_class = QModule
    default_learner_class = DQNLearner
