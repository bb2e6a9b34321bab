"""From raw observations to what networks read: one float vector, and images that stay bytes until used."""

import numpy as np
import torch
from torch import Tensor, nn

from rl_service.envs.spaces import Part
from rl_service.networks.moments import RunningMoments

type Tensors = dict[str, Tensor]


def channels_first(part: Part, x: Tensor) -> Tensor:
    """An image, or a grid as one-hot planes, as [batch, frames x channels, height, width]."""
    assert part.axis is not None
    trailing = len(part.shape) - part.axis - 2
    if part.kind == "category":
        x, trailing = _one_hot(x, int(part.low.min()), part.num_categories).to(torch.uint8), trailing + 1
    if trailing:
        x = x.movedim((-trailing - 2, -trailing - 1), (-2, -1))
    return x.reshape(x.shape[0], -1, *part.image_shape[1:])


def _one_hot(x: Tensor, first_code: int, num_codes: int) -> Tensor:
    return x.unsqueeze(-1) == torch.arange(first_code, first_code + num_codes, device=x.device)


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
                x = _one_hot(x, first_code, num_codes)
            if x.dim() != 2:
                x = x.reshape(x.shape[0], -1)
            pieces.append(x.float() if scale == 1 else x * scale)
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)


class OneHots(nn.Module):
    """What `Flatten` makes of categories, but written in one pass, which on a grid is several times as fast."""

    low: Tensor
    high: Tensor
    offsets: Tensor

    def __init__(self, parts: dict[str, Part]) -> None:
        super().__init__()
        self.names = list(parts)
        entries = [(int(p.low.min()), p.num_categories) for p in parts.values() for _ in np.ndindex(p.stacked_shape)]
        low, counts = torch.tensor(entries, dtype=torch.int64).reshape(-1, 2).T.contiguous()
        self.width = int(counts.sum())
        for name, x in {"low": low, "high": low + counts - 1, "offsets": counts.cumsum(0) - counts - low}.items():
            self.register_buffer(name, x, persistent=False)

    def forward(self, obs: Tensors) -> Tensor:
        codes = torch.cat([obs[name].reshape(obs[name].shape[0], -1).long() for name in self.names], 1)
        ones = codes.clamp(self.low, self.high) + self.offsets
        return ones.new_zeros((ones.shape[0], self.width), dtype=torch.float32).scatter_(1, ones, 1.0)


class Inputs(nn.Module):
    """Has no weights, so a whole batch can be prepared once for many updates."""

    units: Tensor | None

    def __init__(self, parts: dict[str, Part], normalize: bool = False, limit: float = 10.0) -> None:
        super().__init__()
        self.images = {name: part for name, part in parts.items() if part.axis is not None}
        self.controls = [name for name, part in parts.items() if part.kind == "control"]
        vectors = {name: part for name, part in parts.items() if part.kind == "vector"}
        self.amounts = Flatten(vectors)
        self.codes = OneHots(
            {name: part for name, part in parts.items() if part.kind == "category" and part.axis is None}
        )
        self.width = self.amounts.width + self.codes.width
        self.normalize = normalize and self.amounts.width > 0
        self.limit = limit
        self.register_buffer("units", None if normalize else _units_of(vectors), persistent=False)
        if self.normalize:
            each = [part for part in vectors.values() for _ in range(part.width * part.frames)]
            self.moments = RunningMoments(len(each), followed=torch.tensor([part.standardize for part in each]))
            self.moments.std.copy_(torch.tensor([part.fixed_deviation for part in each]))

    def update(self, obs: Tensors) -> None:
        if self.normalize:
            self.moments.update(self.amounts(obs))

    def forward(self, obs: Tensors) -> Tensors:
        inputs = {f"image/{name}": channels_first(part, obs[name]) for name, part in self.images.items()}
        inputs |= {name: obs[name] for name in self.controls}
        pieces = []
        if self.amounts.width:
            amounts = self.amounts(obs) if self.units is None else self.amounts(obs) / self.units
            pieces.append(self.moments(amounts, self.limit) if self.normalize else amounts)
        if self.codes.width:
            pieces.append(self.codes(obs))
        if pieces:
            inputs["vector"] = pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)
        return inputs


def _units_of(parts: dict[str, Part]) -> Tensor | None:
    if all(part.units is None for part in parts.values()):
        return None
    units = [np.broadcast_to(1 if p.units is None else p.units, p.stacked_shape).ravel() for p in parts.values()]
    return torch.from_numpy(np.concatenate(units)).float()
