"""Proximal policy optimisation (Schulman et al., 2017), with the clipped objective."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from rl_service.algorithms.on_policy import OnPolicyBatch, OnPolicyLearner, PolicyAndValues
from rl_service.algorithms.settings import PPOSettings
from rl_service.core.fragment import Fragment
from rl_service.settings import value_at


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """The lesser of the two terms. Where the clipped one is less it is constant, so it needs no gradient."""
    plain, clipped = ratio * advantages, ratio.detach().clamp(1 - clip, 1 + clip) * advantages
    return -torch.where(plain <= clipped, plain, clipped).mean()


class PPO(OnPolicyLearner[PPOSettings]):
    Settings = PPOSettings
    recordable = True

    def build(self) -> None:
        super().build()
        # A tensor, so that a recorded update follows the schedule.
        self.entropy_coeff = torch.zeros((), device=self.device)

    def learn(self, fragment: Fragment[np.ndarray], steps: Fragment[Tensor], env_steps: int) -> None:
        self.entropy_coeff.fill_(value_at(self.settings.entropy_coeff, env_steps))
        super().learn(fragment, steps, env_steps)

    def compute_loss_for_module(self, *, batch: OnPolicyBatch, fwd_out: PolicyAndValues, **kwargs: Any) -> Tensor:
        settings, distribution = self.settings, self.agent.distribution
        ratio = (distribution.log_probability(fwd_out.policy, batch.actions) - batch.log_prob).exp()
        policy_loss = self.log("loss/policy", clipped_surrogate(ratio, batch.advantages, settings.clip_param))
        value_loss = self.log("loss/value", mse_loss(fwd_out.values, batch.returns))
        loss = policy_loss.add(value_loss, alpha=settings.vf_loss_coeff)
        if settings.entropy_coeff:
            loss = loss.addcmul(distribution.entropy(fwd_out.policy), self.entropy_coeff, value=-1)
        return loss
