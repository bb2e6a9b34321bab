"""A variational autoencoder over flat features, which may be the pixels of one picture."""

import math

import torch
from torch import Tensor, nn

from rl_service.networks.encoder import Convolutions
from rl_service.networks.perceptron import Perceptron

_DECODER_FILTERS, _DECODER_LAYERS = 16, 3


class VAE(nn.Module):
    def __init__(self, width: int, hiddens: list[int], latent_size: int, picture: tuple[int, int] | None) -> None:
        """With the height and width of a `picture`, convolutions stand on both sides of the dense layers."""
        super().__init__()
        self.latent_size = latent_size
        self.encoder, self.decoder = nn.Sequential(), nn.Sequential()
        encoded = decoded = width
        if picture:
            convolutions, enlarger = Convolutions((1, *picture), scale=1.0), _Enlarger(*picture)
            self.encoder.extend([nn.Unflatten(1, (1, *picture)), convolutions])
            self.decoder.append(enlarger)
            encoded, decoded = convolutions.width, math.prod(enlarger.start)
        self.encoder.append(Perceptron([encoded, *hiddens, 2 * latent_size]))
        self.decoder.insert(0, Perceptron([latent_size, *reversed(hiddens), decoded]))

    def mean(self, x: Tensor) -> Tensor:
        return self.encoder(x)[:, : self.latent_size]

    def loss(self, x: Tensor, kl_weight: float) -> Tensor:
        mean, log_variance = self.encoder(x).chunk(2, 1)
        variance = log_variance.clamp(-20, 10).exp()
        latents = mean + variance.sqrt() * torch.randn_like(mean)
        reconstruction_error = (self.decoder(latents) - x).square().sum(1)
        return (reconstruction_error + kl_weight * kl_from_unit_gaussian(mean, variance)).mean()


class _Enlarger(nn.Module):
    """Transposed convolutions that each double the sides, cropped to the picture."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height, self.width = height, width
        self.start = (_DECODER_FILTERS, *(math.ceil(side / 2**_DECODER_LAYERS) for side in (height, width)))
        self.stack = nn.Sequential(nn.Unflatten(1, self.start))
        for filters in [*[_DECODER_FILTERS] * (_DECODER_LAYERS - 1), 1]:
            self.stack.extend([nn.ReLU(), nn.ConvTranspose2d(_DECODER_FILTERS, filters, 4, stride=2, padding=1)])

    def forward(self, x: Tensor) -> Tensor:
        return self.stack(x)[..., : self.height, : self.width].flatten(1)


def kl_from_unit_gaussian(mean: Tensor, variance: Tensor) -> Tensor:
    return 0.5 * (mean.square() + variance - variance.log() - 1).sum(1)
