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
    def __init__(self, inputs: Inputs, settings: Any, num_outputs: int, dueling: bool = False) -> None:
        super().__init__()
        self.dueling = dueling
        self.encoder = Encoder(inputs)
        self.layers = Perceptron([self.encoder.width, *settings.hiddens, num_outputs + dueling], settings.activation)

    def forward(self, inputs: Tensors) -> Tensor:
        outputs = self.layers(self.encoder(inputs))
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return advantages + (value - advantages.mean(1, keepdim=True))


class QModule(AgentModule):
    """Epsilon-greedy on a Q-network."""

    training_only = ("target",)

    def build_networks(self) -> None:
        self.q = self.make_q_network()
        self.target = frozen_copy(self.q) if self.settings.target_network else None

    def make_q_network(self) -> QNetwork:
        return QNetwork(self.inputs, self.settings, self.actions.width, self.settings.dueling)

    def noise(self, shape: tuple[int, ...], generator: torch.Generator, explore: bool, env_steps: int) -> Tensor | None:
        if not explore:
            return None
        explores = torch.rand(*shape, 1, generator=generator) < value_at(self.settings.epsilon, env_steps)
        actions = torch.randint(self.actions.width, shape, generator=generator)
        return one_hot(actions, self.actions.width) * explores * _OUTBIDS_ANY_VALUE

    def act(self, obs: Tensors, noise: Tensor | None) -> Tensor:
        # An FHQ network has more outputs than actions. Those of its longest horizon come last.
        values = self.q(self.inputs(obs))[:, -self.actions.width :]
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
