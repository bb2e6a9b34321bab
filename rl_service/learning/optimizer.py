"""Adam over one flat buffer, so that clipping, averaging across Learners and the step are one call each."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from rl_service.networks.moments import mean_across_learners
from rl_service.settings import Schedule, value_at
from rl_service.torch_internals import adam_step, copy_each


def flatten_parameters(parameters: Sequence[nn.Parameter]) -> Tensor:
    """Moves parameters into one new tensor, of which they become views."""
    flat = torch.cat([parameter.detach().flatten() for parameter in parameters])
    for parameter, piece in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = piece.view_as(parameter)
    return flat


class FlatAdam:
    def __init__(self, parameters: Iterable[nn.Parameter], lr: Schedule, grad_clip: float = 0.0) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.weights = flatten_parameters(self.parameters)
        self.schedule, self.grad_clip = lr, grad_clip
        # A tensor, so that a recorded step follows the schedule.
        self.lr = self.weights.new_tensor(value_at(lr, 0))
        self.gradient = torch.zeros_like(self.weights)
        pieces = self.gradient.split([parameter.numel() for parameter in self.parameters])
        self._gradient_views = [piece.view_as(p) for piece, p in zip(pieces, self.parameters, strict=True)]
        self.state = {
            "mean": torch.zeros_like(self.weights),
            "mean_square": torch.zeros_like(self.weights),
            "steps": self.weights.new_zeros(()),
        }

    def follow_schedule(self, env_steps: int) -> None:
        self.lr.fill_(value_at(self.schedule, env_steps))

    def step(self, gradients: Sequence[Tensor]) -> None:
        copy_each(self._gradient_views, list(gradients))
        gradient = mean_across_learners(self.gradient)
        if self.grad_clip:
            gradient.mul_(gradient.dot(gradient).rsqrt_().mul_(self.grad_clip).clamp_(max=1))
        mean, mean_square, steps = self.state.values()
        adam_step(self.weights, gradient, mean, mean_square, steps.add_(1), self.lr)
