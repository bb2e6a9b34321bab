"""Soft actor-critic (Haarnoja et al., 2018): twin critics, a squashed Gaussian, a fixed or tuned temperature."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, softplus

from rl_service.algorithms.agent import AnyEncoder, NetworkAgent, frozen_copy
from rl_service.algorithms.off_policy import ReplayBatch, ReplayLearner
from rl_service.algorithms.settings import SACSettings
from rl_service.networks.actions import LOG_SQRT_2PI
from rl_service.networks.perceptron import Perceptron

_LOG_STD_BOUNDS = (-10.0, 2.0)


def squashed_sample(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(u) with u = mean + std x noise, and log pi(a), in which 1 - a^2 = 4 e^2u / (1 + e^2u)^2."""
    mean, log_std = outputs.chunk(2, 1)
    log_std = log_std.clamp(*_LOG_STD_BOUNDS)
    doubled = 2 * torch.addcmul(mean, log_std.exp(), noise)
    constant = -0.5 * noise.square() - (LOG_SQRT_2PI + math.log(4))
    log_probability = (constant - log_std - doubled).add(softplus(doubled), alpha=2).sum(1, keepdim=True)
    return 2 * doubled.sigmoid() - 1, log_probability


class TwinCritics(nn.Module):
    """Their encoder also serves the actor, whose loss does not train it."""

    def __init__(self, encoder: AnyEncoder, action_width: int, settings: SACSettings) -> None:
        super().__init__()
        self.encoder = encoder
        sizes = [encoder.width + action_width, *settings.hiddens, 1]
        self.first, self.second = (Perceptron(sizes, settings.activation) for _ in range(2))

    def forward(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        x = torch.cat([features, actions], 1)
        return self.first(x), self.second(x)

    def lower_of_frozen(self, features: Tensor, actions: Tensor) -> Tensor:
        x = torch.cat([features, actions], 1)
        return torch.minimum(self.first.frozen(x), self.second.frozen(x))


class SoftValues(NamedTuple):
    q: tuple[Tensor, Tensor]
    """Of the stored actions."""
    policy_q: Tensor
    """Of actions drawn anew."""
    log_probability: Tensor
    next_q: Tensor
    next_log_probability: Tensor


class SACAgent(NetworkAgent[SACSettings]):
    recordable = True
    training_only = ("target",)
    critic_keys = ("critic.first", "critic.second", "target.first", "target.second")

    def build_networks(self) -> None:
        settings, encoder = self.settings, self.make_encoder()
        self.actor = Perceptron([encoder.width, *settings.hiddens, 2 * self.actions.width], settings.activation)
        self.critic = TwinCritics(encoder, self.actions.width, settings)
        self.target = frozen_copy(self.critic)
        log_alpha = torch.tensor(math.log(settings.initial_alpha or 1))
        if settings.tune_alpha:
            self.log_alpha: Tensor = nn.Parameter(log_alpha)
        else:
            self.register_buffer("log_alpha", log_alpha, persistent=False)

    def head(self, features: Tensor) -> Tensor:
        return self.actor(features)

    def choose(self, outputs: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tensor:
        mean, log_std = outputs.chunk(2, 1)
        return (mean if noise is None else torch.addcmul(mean, log_std.clamp(*_LOG_STD_BOUNDS).exp(), noise)).tanh()

    def _forward_train(self, batch: ReplayBatch, **kwargs: Any) -> SoftValues:
        critic, target = self.critic, self.target
        noise, next_noise = torch.randn(2, *batch.actions.shape, device=batch.actions.device)
        with torch.no_grad():
            next_outputs = self.actor(critic.encoder(batch.next_inputs))
            next_actions, next_log_probability = squashed_sample(next_outputs, next_noise)
            next_q = torch.minimum(*target(target.encoder(batch.next_inputs), next_actions))
        features = critic.encoder(batch.inputs)
        actions, log_probability = squashed_sample(self.actor(features.detach()), noise)
        q, policy_q = critic(features, batch.actions), critic.lower_of_frozen(features.detach(), actions)
        return SoftValues(q, policy_q, log_probability, next_q, next_log_probability)


class SAC(ReplayLearner[SACSettings, SACAgent]):
    Settings, Agent = SACSettings, SACAgent
    followed = "critic"
    recordable = True

    def compute_loss_for_module(self, *, batch: ReplayBatch, fwd_out: SoftValues, **kwargs: Any) -> Tensor:
        """Each term reaches only its own weights, so one backward pass serves them all."""
        settings, log_alpha = self.settings, self.agent.log_alpha
        alpha = log_alpha.detach().exp()
        soft_value = fwd_out.next_q - alpha * fwd_out.next_log_probability
        target = torch.addcmul(batch.reward[:, None], batch.discount[:, None], soft_value)
        first, second = fwd_out.q
        critic_loss = self.log("loss/critic", 0.5 * (mse_loss(first, target) + mse_loss(second, target)))
        entropy = self.log("loss/entropy", -fwd_out.log_probability.mean())
        loss = critic_loss - self.log("loss/q", fwd_out.policy_q.mean()) - alpha * entropy
        if not settings.tune_alpha:
            return loss
        self.log("sac/alpha", alpha)
        wanted = -self.agent.actions.width if settings.target_entropy is None else settings.target_entropy
        return loss + log_alpha * (entropy.detach() - wanted)
