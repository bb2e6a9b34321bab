"""Fixed random networks of an observation, and a predictor that learns to imitate one."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from rl_service.envs.spaces import Part
from rl_service.networks.encoder import Encoder
from rl_service.networks.inputs import Tensors
from rl_service.networks.moments import RunningMoments
from rl_service.networks.perceptron import Perceptron
from rl_service.networks.waves import InputsWithWaves

_INPUT_LIMIT = 5.0


class RandomFeatures(nn.Module):
    """A random network cannot adapt to the scale of its input, so pixels too are standardised, one by one."""

    def __init__(
        self, parts: dict[str, Part], hiddens: list[int], size: int, octaves: int | None, limit: float = _INPUT_LIMIT
    ) -> None:
        super().__init__()
        self.images = {name: part for name, part in parts.items() if part.kind == "image"}
        self.pixel_moments = nn.ModuleList(RunningMoments(*part.shape) for part in self.images.values())
        as_floats = {name: replace(part, dtype=np.dtype(np.float32), scale=1.0) for name, part in self.images.items()}
        self.inputs = InputsWithWaves(parts | as_floats, octaves, limit)
        self.target = self.network(hiddens, size).requires_grad_(False)

    def forward(self, obs: Tensors) -> Tensor:
        features: Tensor = self.target(self.standardize(obs))
        return features

    def update(self, obs: Tensors) -> None:
        self.inputs.update(obs)
        for (name, part), moments in zip(self.images.items(), self.pixel_moments, strict=True):
            moments.update(obs[name] * part.scale)  # type: ignore[operator]

    def standardize(self, obs: Tensors) -> Tensors:
        pairs = zip(self.images.items(), self.pixel_moments, strict=True)
        pixels = {name: moments(obs[name] * part.scale, self.inputs.limit) for (name, part), moments in pairs}
        inputs: Tensors = self.inputs(obs | pixels)
        return inputs

    def network(self, hiddens: list[int], size: int) -> nn.Module:
        encoder = Encoder(self.inputs)
        return nn.Sequential(encoder, Perceptron([encoder.width, *hiddens, size], output_gain=1))


class Distillation(RandomFeatures):
    """Gives the predictor's errors. The random network has only the first of its hidden layers."""

    def __init__(self, parts: dict[str, Part], hiddens: list[int], size: int, octaves: int | None) -> None:
        super().__init__(parts, hiddens[:1], size, octaves)
        self.predictor = self.network(hiddens, size)

    def forward(self, obs: Tensors) -> Tensor:
        inputs = self.standardize(obs)
        errors: Tensor = self.predictor(inputs) - self.target(inputs)
        return errors
