"""A variational autoencoder over flat features."""

import torch
from torch import Tensor, nn

from rl_service.networks.perceptron import Perceptron


class VAE(nn.Module):
    def __init__(self, width: int, hiddens: list[int], latent_size: int) -> None:
        super().__init__()
        self.latent_size = latent_size
        self.encoder = Perceptron([width, *hiddens, 2 * latent_size])
        self.decoder = Perceptron([latent_size, *reversed(hiddens), width])

    def mean(self, x: Tensor) -> Tensor:
        return self.encoder(x)[:, : self.latent_size]

    def loss(self, x: Tensor, kl_weight: float) -> Tensor:
        mean, log_variance = self.encoder(x).chunk(2, 1)
        variance = log_variance.clamp(-20, 10).exp()
        latents = mean + variance.sqrt() * torch.randn_like(mean)
        reconstruction_error = (self.decoder(latents) - x).square().sum(1)
        return (reconstruction_error + kl_weight * kl_from_unit_gaussian(mean, variance)).mean()


def kl_from_unit_gaussian(mean: Tensor, variance: Tensor) -> Tensor:
    return 0.5 * (mean.square() + variance - variance.log() - 1).sum(1)
