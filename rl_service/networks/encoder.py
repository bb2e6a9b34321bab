"""Joins prepared inputs into one feature vector, through convolutions chosen from each image's shape."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from rl_service.networks.inputs import Inputs, Tensors
from rl_service.networks.perceptron import Perceptron

HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
_LARGE_IMAGE_SIDE = 64
# Filters, kernel, stride and padding: DQN's stack for large images, and ICM's for small ones.
_LARGE_STACK = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
_SMALL_STACK = [(32, 3, 2, 1)] * 4


class Convolutions(nn.Module):
    def __init__(
        self,
        shape: tuple[int, int, int],
        scale: float,
        activation: type[nn.Module] = nn.ReLU,
        standardize: bool = False,
    ) -> None:
        super().__init__()
        channels, height, width = shape
        self.scale, self.standardize = scale, standardize
        self.in_bfloat16 = False
        self.stack = nn.Sequential()
        for filters, kernel, stride, padding in (
            _LARGE_STACK if min(height, width) >= _LARGE_IMAGE_SIDE else _SMALL_STACK
        ):
            layer = nn.Conv2d(channels, filters, kernel, stride, padding)
            # With torch's default, the signal shrinks so much per layer that all images look alike at first.
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            self.stack.extend([layer, activation(inplace=True)])
            channels = filters
            height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
        self.width = channels * height * width

    def forward(self, images: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return self.stack(self._prepare(images.to(torch.float32, copy=True))).permute(0, 2, 3, 1).flatten(1)
        # Interleaving the channels by stacking is much faster than torch's own change of memory format.
        x = torch.stack(images.unbind(1), -1).permute(0, 3, 1, 2)
        x = self._prepare(x.to(torch.bfloat16 if self.in_bfloat16 else torch.float32))
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            return self.stack(x).permute(0, 2, 3, 1).flatten(1).float()

    def _prepare(self, x: Tensor) -> Tensor:
        """May overwrite `x`."""
        x.mul_(self.scale)
        if not self.standardize:
            return x
        pixels = x.permute(0, 2, 3, 1)
        return layer_norm(pixels, pixels.shape[1:]).permute(0, 3, 1, 2)


class Encoder(nn.Module):
    """Without images it has no weights, and passes the vector through."""

    def __init__(self, inputs: Inputs, activation: type[nn.Module] = nn.ReLU, standardize: bool = False) -> None:
        """With `standardize`, each image is first brought to a mean of 0 and a deviation of 1."""
        super().__init__()
        self.keys = [f"image/{name}" for name in inputs.images]
        stacks = [
            Convolutions(part.image_shape, part.scale, activation, standardize) for part in inputs.images.values()
        ]
        self.convolutions = nn.ModuleList(stacks)
        self.width = inputs.width + sum(stack.width for stack in stacks)

    def forward(self, inputs: Tensors) -> Tensor:
        if not self.keys:
            return inputs["vector"]
        pieces = [stack(inputs[key]) for key, stack in zip(self.keys, self.convolutions, strict=True)]
        if "vector" in inputs:
            pieces.append(inputs["vector"])
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)


def use_bfloat16(network: nn.Module) -> None:
    """Runs large products and convolutions in bfloat16. Weights, outputs and optimisers stay float32."""
    for module in network.modules():
        if isinstance(module, Perceptron | Convolutions):
            module.in_bfloat16 = True
