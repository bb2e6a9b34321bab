"""Action distributions for policy gradients. `parameters_of` turns a network's outputs into a tuple."""

import torch
from torch import Tensor, nn

from rl_service.networks.actions import LOG_SQRT_2PI, Actions, Choices, Hybrid

type Parameters = tuple[Tensor, ...]

# Its exponential is 0, and unlike minus infinity it leaves p log p finite.
_MASKED_LOGIT = -1e9


class Distribution(nn.Module):
    def sample(self, outputs: Tensor, noise: Tensor | None, mask: Tensor | None = None) -> Tensor:
        """Without noise, the likeliest action."""
        raise NotImplementedError

    def parameters_of(self, outputs: Tensor, mask: Tensor | None = None) -> Parameters:
        raise NotImplementedError

    def log_probability(self, parameters: Parameters, actions: Tensor) -> Tensor:
        """One for each row. The next two are means over the rows."""
        raise NotImplementedError

    def entropy(self, parameters: Parameters) -> Tensor:
        raise NotImplementedError

    def kl(self, old: Parameters, new: Parameters) -> Tensor:
        raise NotImplementedError

    def fisher_diagonal(self, parameters: Parameters) -> Parameters:
        """The Fisher information of each parameter, for the mean over a batch."""
        raise NotImplementedError


class Categorical(Distribution):
    """One softmax, or several independent ones."""

    offsets: Tensor

    def __init__(self, actions: Choices) -> None:
        super().__init__()
        self.sizes, self.choose = actions.sizes, actions.choose
        self.register_buffer("offsets", actions.offsets, persistent=False)

    def sample(self, outputs: Tensor, noise: Tensor | None, mask: Tensor | None = None) -> Tensor:
        return self.choose(outputs if noise is None else outputs + noise, mask)

    def parameters_of(self, outputs: Tensor, mask: Tensor | None = None) -> Parameters:
        """Log-probabilities as [option, batch], because torch's softmax is slow along a short last axis."""
        logits = (outputs if mask is None else torch.where(mask, outputs, _MASKED_LOGIT)).t()
        if len(self.sizes) == 1:
            return (logits.log_softmax(0),)
        return (torch.cat([piece.log_softmax(0) for piece in torch.split(logits, self.sizes)]),)

    def log_probability(self, parameters: Parameters, actions: Tensor) -> Tensor:
        if actions.dim() == 1:
            return parameters[0].gather(0, actions[None])[0]
        return parameters[0].gather(0, (actions + self.offsets).t()).sum(0)

    def entropy(self, parameters: Parameters) -> Tensor:
        return -(parameters[0].exp() * parameters[0]).sum(0).mean()

    def kl(self, old: Parameters, new: Parameters) -> Tensor:
        return (old[0].exp() * (old[0] - new[0])).sum(0).mean()

    def fisher_diagonal(self, parameters: Parameters) -> Parameters:
        return (parameters[0].exp() / parameters[0].shape[1],)


class DiagonalGaussian(Distribution):
    """The deviation is learned, but does not depend on the state."""

    def __init__(self, width: int, initial_log_std: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((width,), initial_log_std))

    def sample(self, outputs: Tensor, noise: Tensor | None, mask: Tensor | None = None) -> Tensor:
        return outputs if noise is None else torch.addcmul(outputs, noise, self.log_std.exp())

    def parameters_of(self, outputs: Tensor, mask: Tensor | None = None) -> Parameters:
        return outputs, self.log_std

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


class CategoricalAndGaussian(Distribution):
    """Independent choices and amounts. The first parameter is that of the choices."""

    def __init__(self, actions: Hybrid, initial_log_std: float) -> None:
        super().__init__()
        self.split_outputs, self.split_actions = actions.split_outputs, actions.split_actions
        self.choices = Categorical(actions.choices)
        self.amounts = DiagonalGaussian(actions.amounts.width, initial_log_std)

    def sample(self, outputs: Tensor, noise: Tensor | None, mask: Tensor | None = None) -> Tensor:
        logits, mean = self.split_outputs(outputs)
        gumbel, normal = (None, None) if noise is None else self.split_outputs(noise)
        return torch.cat([self.choices.sample(logits, gumbel, mask).float(), self.amounts.sample(mean, normal)], 1)

    def parameters_of(self, outputs: Tensor, mask: Tensor | None = None) -> Parameters:
        logits, mean = self.split_outputs(outputs)
        return self.choices.parameters_of(logits, mask) + self.amounts.parameters_of(mean)

    def log_probability(self, parameters: Parameters, actions: Tensor) -> Tensor:
        chosen, amounts = self.split_actions(actions)
        of_choices = self.choices.log_probability(parameters[:1], chosen)
        return of_choices + self.amounts.log_probability(parameters[1:], amounts)

    def entropy(self, parameters: Parameters) -> Tensor:
        return self.choices.entropy(parameters[:1]) + self.amounts.entropy(parameters[1:])

    def kl(self, old: Parameters, new: Parameters) -> Tensor:
        return self.choices.kl(old[:1], new[:1]) + self.amounts.kl(old[1:], new[1:])

    def fisher_diagonal(self, parameters: Parameters) -> Parameters:
        return self.choices.fisher_diagonal(parameters[:1]) + self.amounts.fisher_diagonal(parameters[1:])


def distribution_for(actions: Actions, initial_log_std: float) -> Distribution:
    if isinstance(actions, Hybrid):
        return CategoricalAndGaussian(actions, initial_log_std)
    return Categorical(actions) if isinstance(actions, Choices) else DiagonalGaussian(actions.width, initial_log_std)
