"""From raw observations to what networks read: one float vector, and images that stay bytes until used."""

import math

import torch
from torch import Tensor, nn

from rl_service.envs.spaces import Part
from rl_service.networks.moments import RunningMoments

type Tensors = dict[str, Tensor]


def channels_first(part: Part, x: Tensor) -> Tensor:
    """An image as [batch, frames x channels, height, width]."""
    height, width = image_shape(part)[1:]
    if part.channels_last:
        x = x.movedim(-1, -3)
    return x.reshape(x.shape[0], -1, height, width)


def image_shape(part: Part) -> tuple[int, int, int]:
    height, width = part.shape[:2] if part.channels_last else part.shape[-2:]
    return part.frames * math.prod(part.shape) // (height * width), height, width


class Flatten:
    """Turns parts into one [batch, width] tensor: bytes scaled to [0, 1], categories one-hot."""

    def __init__(self, parts: dict[str, Part]) -> None:
        self.width = sum(part.width * part.frames for part in parts.values())
        self._recipe = [
            (name, part.scale, int(part.low.min()), part.num_categories)
            if part.kind == "category"
            else (name, part.scale, 0, 0)
            for name, part in parts.items()
        ]

    def __call__(self, obs: Tensors) -> Tensor:
        pieces = []
        for name, scale, first_code, num_codes in self._recipe:
            x = obs[name]
            if num_codes:
                x = x.unsqueeze(-1) == torch.arange(first_code, first_code + num_codes, device=x.device)
            if x.dim() != 2:
                x = x.reshape(x.shape[0], -1)
            pieces.append(x.float() if scale == 1 else x * scale)
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)


class Inputs(nn.Module):
    """Has no weights, so a whole batch can be prepared once for many updates."""

    def __init__(self, parts: dict[str, Part], normalize: bool = False, limit: float = 10.0) -> None:
        super().__init__()
        self.images = {name: part for name, part in parts.items() if part.kind == "image"}
        self.controls = [name for name, part in parts.items() if part.kind == "control"]
        vectors = {name: part for name, part in parts.items() if part.kind == "vector"}
        self.amounts = Flatten(vectors)
        self.codes = Flatten({name: part for name, part in parts.items() if part.kind == "category"})
        self.width = self.amounts.width + self.codes.width
        self.normalize = normalize and self.amounts.width > 0
        self.limit = limit
        if self.normalize:
            followed = [torch.full((part.width * part.frames,), part.standardize) for part in vectors.values()]
            self.moments = RunningMoments(self.amounts.width, followed=torch.cat(followed))

    def update(self, obs: Tensors) -> None:
        if self.normalize:
            self.moments.update(self.amounts(obs))

    def forward(self, obs: Tensors) -> Tensors:
        inputs = {f"image/{name}": channels_first(part, obs[name]) for name, part in self.images.items()}
        inputs |= {name: obs[name] for name in self.controls}
        pieces = []
        if self.amounts.width:
            amounts = self.amounts(obs)
            pieces.append(self.moments(amounts, self.limit) if self.normalize else amounts)
        if self.codes.width:
            pieces.append(self.codes(obs))
        if pieces:
            inputs["vector"] = pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)
        return inputs
