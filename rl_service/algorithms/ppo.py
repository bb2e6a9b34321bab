"""Proximal policy optimisation (Schulman et al., 2017), with the clipped objective."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from rl_service.algorithms.on_policy import OnPolicyBatch, OnPolicyLearner, PolicyAndValues
from rl_service.algorithms.settings import PPOSettings


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages).mean()


class PPO(OnPolicyLearner[PPOSettings]):
    Settings = PPOSettings
    recordable = True

    def compute_loss_for_module(self, *, batch: OnPolicyBatch, fwd_out: PolicyAndValues, **kwargs: Any) -> Tensor:
        settings, distribution = self.settings, self.agent.distribution
        ratio = (distribution.log_probability(fwd_out.policy, batch.actions) - batch.log_prob).exp()
        policy_loss = self.log("loss/policy", clipped_surrogate(ratio, batch.advantages, settings.clip_param))
        value_loss = self.log("loss/value", mse_loss(fwd_out.values, batch.returns))
        loss = policy_loss.add(value_loss, alpha=settings.vf_loss_coeff)
        if settings.entropy_coeff:
            loss = loss.sub(distribution.entropy(fwd_out.policy), alpha=settings.entropy_coeff)
        return loss
