"""Features of an observation that are learned by guessing which action led from one to the next."""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from rl_service.networks.actions import Actions, Choices, Hybrid
from rl_service.networks.distributions import Categorical
from rl_service.networks.inputs import Tensors


def both_ends(obs: Tensors, next_obs: Tensors) -> Tensors:
    """One batch, so that a network reads both in one pass."""
    return {name: torch.cat([x, next_obs[name]]) for name, x in obs.items()}


class InverseLoss(nn.Module):
    """Cross-entropy for choices, and the squared error for amounts."""

    def __init__(self, kind: Actions) -> None:
        super().__init__()
        self.kind = kind
        choices = kind.choices if isinstance(kind, Hybrid) else kind
        self.choices = Categorical(choices) if isinstance(choices, Choices) else None

    def forward(self, guess: Tensor, actions: Tensor, kind: Actions | None = None) -> Tensor:
        kind = kind or self.kind
        if isinstance(kind, Hybrid):
            (logits, means), (chosen, amounts) = kind.split_outputs(guess), kind.split_actions(actions)
            return self.forward(logits, chosen, kind.choices) + self.forward(means, amounts, kind.amounts)
        if isinstance(kind, Choices) and self.choices:
            return -self.choices.log_probability(self.choices.parameters_of(guess), actions).mean()
        return mse_loss(guess, kind.encode(actions))
