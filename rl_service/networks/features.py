"""An observation as one short vector, for rewards that model it without a network."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d

from rl_service.envs.spaces import Part
from rl_service.networks.inputs import Flatten, Tensors, channels_first


class CoarseFeatures(nn.Module):
    """Images shrunk in grey to at most `image_size`, then the other parts, flattened."""

    def __init__(self, parts: dict[str, Part], image_size: tuple[int, int]) -> None:
        super().__init__()
        self.images = {name: _Shrink(part, image_size) for name, part in parts.items() if part.kind == "image"}
        self.shrinkers = nn.ModuleList(self.images.values())
        others = {name: part for name, part in parts.items() if part.kind != "image"}
        self.others = Flatten(others)

        bounds = [shrink.bounds() for shrink in self.images.values()]
        for part in others.values():
            amounts = np.stack([part.low.ravel(), part.high.ravel()]) * part.scale
            bounds.append(amounts if part.kind == "vector" else np.repeat([[0.0], [1.0]], part.width, 1))
        self.low, self.high = torch.from_numpy(np.concatenate(bounds, 1))
        self.width = len(self.low)

    def forward(self, obs: Tensors) -> Tensor:
        pieces = [shrink(obs[name]) for name, shrink in self.images.items()]
        pieces += [self.others(obs)] if self.others.width else []
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)

    def as_picture(self, features: Tensor) -> Tensor:
        """The first image among one row of features, or the row as it is if there is none."""
        for shrink in self.images.values():
            return features[: shrink.height * shrink.width].reshape(shrink.height, shrink.width)
        return features


class _Shrink(nn.Module):
    """Area averaging as two matrix products, which ONNX can express at any size."""

    rows: Tensor
    columns: Tensor

    def __init__(self, part: Part, limit: tuple[int, int]) -> None:
        super().__init__()
        channels, height, width = part.image_shape
        self.part = part
        self.height, self.width = min(height, limit[0]), min(width, limit[1])
        rows = adaptive_avg_pool1d(torch.eye(height), self.height).t() * (part.scale / channels)
        self.register_buffer("rows", rows.repeat(1, channels), persistent=False)
        self.register_buffer("columns", adaptive_avg_pool1d(torch.eye(width), self.width), persistent=False)

    def bounds(self) -> np.ndarray:
        return np.repeat([[self.part.low.min()], [self.part.high.max()]], self.height * self.width, 1) * self.part.scale

    def forward(self, images: Tensor) -> Tensor:
        return (self.rows @ channels_first(self.part, images).flatten(1, 2).float() @ self.columns).flatten(1)
