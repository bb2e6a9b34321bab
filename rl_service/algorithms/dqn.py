"""Deep Q-learning (Mnih et al., 2015), with double Q, dueling and n-step returns as options."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, one_hot, smooth_l1_loss

from rl_service.algorithms.agent import AnyEncoder, NetworkAgent, frozen_copy
from rl_service.algorithms.off_policy import ReplayBatch, ReplayLearner
from rl_service.algorithms.settings import DQNSettings, QSettings
from rl_service.networks.actions import Choices, Combinations, without_masked
from rl_service.networks.inputs import Tensors
from rl_service.networks.perceptron import Perceptron
from rl_service.settings import value_at

TD_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"huber": smooth_l1_loss, "mse": mse_loss}
_OUTBIDS_ANY_VALUE = 1e30


class QValues(NamedTuple):
    q: Tensor
    next_q: Tensor


class QNetwork(nn.Module):
    """Gives [batch, action] values or, with `num_heads`, [batch, action, head]."""

    def __init__(self, encoder: AnyEncoder, settings: QSettings, num_actions: int, num_heads: int | None) -> None:
        super().__init__()
        self.dueling, self.num_heads = settings.dueling, num_heads
        self.encoder = encoder
        num_outputs = (num_actions + self.dueling) * (num_heads or 1)
        self.layers = Perceptron([encoder.width, *settings.hiddens, num_outputs], settings.activation)

    def forward(self, inputs: Tensors) -> Tensor:
        return self.values(self.encoder(inputs))

    def values(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.layers(features)
        if self.num_heads:
            outputs = outputs.view(outputs.shape[0], -1, self.num_heads)
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return advantages + (value - advantages.mean(1, keepdim=True))


class QAgent[S: QSettings](NetworkAgent[S]):
    """Epsilon-greedy on a Q-network, or on the last of its heads. Each combination of choices is one action."""

    training_only = ("target",)
    recordable = True

    @property
    def num_heads(self) -> int | None:
        return None

    def build_networks(self) -> None:
        assert isinstance(self.actions, Choices)
        self.combinations = Combinations(self.actions)
        self.q = QNetwork(self.make_encoder(), self.settings, self.combinations.count, self.num_heads)
        self.target = frozen_copy(self.q) if self.settings.target_network else None

    def noise(self, shape: tuple[int, ...], generator: torch.Generator, explore: bool, env_steps: int) -> Tensor | None:
        if not explore:
            return None
        count = self.combinations.count
        explores = torch.rand(*shape, 1, generator=generator) < value_at(self.settings.epsilon, env_steps)
        if self.spaces.mask:
            # Every action gets a bid, since any of them may turn out to be masked.
            return torch.rand(*shape, count, generator=generator) * explores * _OUTBIDS_ANY_VALUE
        return one_hot(torch.randint(count, shape, generator=generator), count) * explores * _OUTBIDS_ANY_VALUE

    def head(self, features: Tensor) -> Tensor:
        values = self.q.values(features)
        return values[..., -1] if self.q.num_heads else values

    def choose(self, outputs: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tensor:
        scores = without_masked(outputs if noise is None else outputs + noise, self.combinations.allowed(mask))
        return self.combinations.actions_of(scores.argmax(1))

    def best_value(self, values: Tensor, mask: Tensor | None, judge: Tensor | None = None) -> Tensor:
        """Of the allowed action that `judge` rates highest, which by default is `values` itself."""
        if mask is None and judge is None:
            return values.amax(1)
        if (allowed := self.combinations.allowed(mask)) is not None and self.q.num_heads:
            allowed = allowed[..., None]
        best = without_masked(values if judge is None else judge, allowed).argmax(1, keepdim=True)
        return values.gather(1, best)[:, 0]

    def _forward_train(self, batch: ReplayBatch, **kwargs: Any) -> QValues:
        with torch.no_grad():
            next_q = (self.target or self.q)(batch.next_inputs)
        return QValues(self.q(batch.inputs), next_q)


class DQN(ReplayLearner[DQNSettings, QAgent[DQNSettings]]):
    Settings, Agent = DQNSettings, QAgent
    followed = "q"
    recordable = True

    def compute_loss_for_module(self, *, batch: ReplayBatch, fwd_out: QValues, **kwargs: Any) -> Tensor:
        settings, agent = self.settings, self.agent
        with torch.no_grad():
            judge = agent.q(batch.next_inputs) if settings.double_q and settings.target_network else None
            next_value = agent.best_value(fwd_out.next_q, batch.next_mask, judge)
            target = torch.addcmul(batch.reward, batch.discount, next_value)[:, None]
        taken = fwd_out.q.gather(1, agent.combinations.number_of(batch.actions)[:, None])
        return self.log("loss/td", TD_LOSSES[settings.td_error_loss_fn](taken, target))
