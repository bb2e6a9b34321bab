"""Action distributions for policy gradients. `parameters_of` turns a network's outputs into a tuple."""

import torch
from torch import Tensor, nn

from rl_service.networks.actions import LOG_SQRT_2PI, Actions, Choices

type Parameters = tuple[Tensor, ...]


class Categorical(nn.Module):
    """One softmax, or for MultiDiscrete several independent ones."""

    offsets: Tensor

    def __init__(self, actions: Choices) -> None:
        super().__init__()
        self.sizes, self.choose = actions.sizes, actions.choose
        self.register_buffer("offsets", actions.offsets, persistent=False)

    def sample(self, logits: Tensor, noise: Tensor | None) -> Tensor:
        return self.choose(logits if noise is None else logits + noise)

    def parameters_of(self, logits: Tensor) -> Parameters:
        """Log-probabilities as [choice, batch], because torch's softmax is slow along a short last axis."""
        if len(self.sizes) == 1:
            return (logits.t().log_softmax(0),)
        return (torch.cat([piece.log_softmax(0) for piece in logits.t().split(self.sizes)]),)

    def log_probability(self, parameters: Parameters, actions: Tensor) -> Tensor:
        if actions.dim() == 1:
            return parameters[0].gather(0, actions[None])[0]
        return parameters[0].gather(0, (actions + self.offsets).t()).sum(0)

    def entropy(self, parameters: Parameters) -> Tensor:
        return -(parameters[0].exp() * parameters[0]).sum(0).mean()

    def kl(self, old: Parameters, new: Parameters) -> Tensor:
        return (old[0].exp() * (old[0] - new[0])).sum(0).mean()

    def fisher_diagonal(self, parameters: Parameters) -> Parameters:
        """The Fisher information of each parameter, for the mean over a batch."""
        return (parameters[0].exp() / parameters[0].shape[1],)


class DiagonalGaussian(nn.Module):
    """The deviation is learned, but does not depend on the state."""

    def __init__(self, width: int, initial_log_std: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((width,), initial_log_std))

    def sample(self, mean: Tensor, noise: Tensor | None) -> Tensor:
        return mean if noise is None else torch.addcmul(mean, noise, self.log_std.exp())

    def parameters_of(self, mean: Tensor) -> Parameters:
        return mean, self.log_std

    def log_probability(self, parameters: Parameters, actions: Tensor) -> Tensor:
        mean, log_std = parameters
        errors = actions - mean
        return (errors * errors) @ (-0.5 * (-2 * log_std).exp()) - (log_std + LOG_SQRT_2PI).sum()

    def entropy(self, parameters: Parameters) -> Tensor:
        return (parameters[1] + (0.5 + LOG_SQRT_2PI)).sum()

    def kl(self, old: Parameters, new: Parameters) -> Tensor:
        (old_mean, old_log_std), (mean, log_std) = old, new
        spread = ((2 * old_log_std).exp() + (old_mean - mean).square()) / (2 * log_std).exp()
        return (log_std - old_log_std + 0.5 * (spread - 1)).sum(1).mean()

    def fisher_diagonal(self, parameters: Parameters) -> Parameters:
        mean, log_std = parameters
        return (-2 * log_std).exp() / len(mean), torch.full_like(log_std, 2)


def distribution_for(actions: Actions, initial_log_std: float) -> Categorical | DiagonalGaussian:
    if isinstance(actions, Choices):
        return Categorical(actions)
    return DiagonalGaussian(actions.width, initial_log_std)
