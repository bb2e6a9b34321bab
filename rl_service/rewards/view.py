"""The part of the env's observation that one reward sees."""

from dataclasses import replace
from itertools import groupby
from typing import Any

import torch

from rl_service.envs.spaces import Part
from rl_service.errors import SettingError, suggest
from rl_service.networks.inputs import Tensors


class View:
    def __init__(self, env_parts: dict[str, Part], features: list[Any] | None, single_frame: bool) -> None:
        self.env_parts = env_parts
        self.single_frame = single_frame
        self.indices = features if features and isinstance(features[0], int) else None
        # Slices, since a list of indices would be sent to a GPU anew for each update.
        runs = [list(run) for _, run in groupby(enumerate(self.indices or ()), lambda pair: pair[1] - pair[0])]
        self._slices = [slice(run[0][1], run[-1][1] + 1) for run in runs]
        if self.indices:
            self.parts = self._pick_indices(self.indices)
        else:
            for name in set(features or ()) - env_parts.keys():
                raise SettingError("features", f"there is no entry '{name}'. {suggest(name, env_parts)}")
            self.parts = {name: env_parts[name] for name in features or env_parts}
        if single_frame:
            self.parts = {name: replace(part, frames=1) for name, part in self.parts.items()}

    def _pick_indices(self, indices: list[int]) -> dict[str, Part]:
        vectors = {n: p for n, p in self.env_parts.items() if p.kind == "vector" and len(p.shape) == 1}
        if len(vectors) != 1:
            raise SettingError("features", f"indices need one flat vector. {suggest('', self.env_parts)}")
        [(name, part)] = vectors.items()
        if max(indices) >= part.width:
            raise SettingError("features", f"index {max(indices)} is past the {part.width} values observed")
        return {name: replace(part, shape=(len(indices),), low=part.low[indices], high=part.high[indices])}

    def __call__(self, obs: Tensors) -> Tensors:
        seen = {}
        for name in self.parts:
            x = obs[name]
            if self.single_frame and x.dim() > 1 + len(self.env_parts[name].shape):
                x = x[:, -1]
            seen[name] = torch.cat([x[..., run] for run in self._slices], -1) if self.indices else x
        return seen
