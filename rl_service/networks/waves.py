"""Shows a bonus's networks the sines and cosines of a few numbers, beside the numbers themselves.

Fed a few numbers, a network is so smooth that it guesses right in places where it has never been, and nothing looks
new to it. Waves keep what it learns local.
"""

import torch
from torch import Tensor

from rl_service.envs.spaces import Part
from rl_service.errors import SettingError
from rl_service.networks.inputs import Inputs, Tensors

_MOST_OCTAVES = 4
# Among more numbers than this, states lie far enough apart as they are.
_MOST_PAIRS_OF_WAVES = 16


class InputsWithWaves(Inputs):
    """Adds sin(f x) and cos(f x) for each standardised number x, at the frequencies f = 1, 2, 4 and so on."""

    frequencies: Tensor

    def __init__(self, parts: dict[str, Part], octaves: int | None, limit: float = 10.0) -> None:
        super().__init__(parts, normalize=True, limit=limit)
        num_numbers = self.amounts.width
        if octaves and not num_numbers:
            raise SettingError("octaves", "has no effect on an observation of only images and categories")
        if octaves is None:
            octaves = min(_MOST_OCTAVES, _MOST_PAIRS_OF_WAVES // num_numbers) if num_numbers else 0
        self.octaves = octaves
        self.width += 2 * octaves * num_numbers
        self.register_buffer("frequencies", torch.arange(float(octaves)).exp2(), persistent=False)

    def forward(self, obs: Tensors) -> Tensors:
        inputs = super().forward(obs)
        if self.octaves:
            angles = (inputs["vector"][:, : self.amounts.width, None] * self.frequencies).flatten(1)
            inputs["vector"] = torch.cat([inputs["vector"], angles.sin(), angles.cos()], 1)
        return inputs
