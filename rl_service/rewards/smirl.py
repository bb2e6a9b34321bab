"""SMiRL (Berseth et al., ICLR 2021): the reward is log p(s') under a density fitted to the episode so far."""

from typing import Literal, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from rl_service import plugins
from rl_service.errors import SettingError
from rl_service.networks.features import CoarseFeatures
from rl_service.networks.inputs import Tensors
from rl_service.networks.vae import VAE
from rl_service.rewards.base import Normalize, Reward, RewardSettings, Transitions
from rl_service.rewards.densities import Bernoulli, Density, Gaussian
from rl_service.rewards.states import read_states
from rl_service.settings import Count, NonNegative, Positive


class SMiRLSettings(RewardSettings):
    normalize: Normalize = "standardize"
    density: Literal["gaussian", "bernoulli", "vae"] = "gaussian"
    """`bernoulli` needs observations in [0, 1]. `vae` fits the Gaussian to a VAE's latent means."""
    prior_variance: NonNegative = 0.1
    """Gaussian: variance = max((summed squared deviations + this) / samples, min_variance)."""
    min_variance: Positive = 0.01
    """Gaussian: the least variance of a feature."""
    image_size: tuple[Count, Count] = (20, 26)
    """The height and width to which larger images are shrunk, in grey, before they are modelled."""
    prior: str | None = None
    """A .npy or CSV file of states beside the spec. Each episode's density starts from them."""
    prior_count: Positive = 10.0
    """How many samples the prior counts as."""
    frozen: bool = False
    """Keeps the density at the prior."""
    latent_size: Count = 20
    """VAE: the number of latent features."""
    hiddens: list[Count] = [128, 64]  # noqa: RUF012
    """VAE: the encoder's layers. The decoder mirrors them."""
    convolutional: bool = False
    """VAE: puts convolutions before those layers. The reward must then see one image and nothing else."""
    kl_weight: NonNegative = 0.1
    """VAE: the weight of the KL term against the summed squared error."""
    max_replay_age: Count = 50_000
    """VAE: replay keeps no more env steps than this, since older ones were scored by an older encoder."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.density == "bernoulli":
            self.refuse_unused(["prior_variance", "min_variance"], "on a Bernoulli density")
        if self.density != "vae":
            self.refuse_unused(
                ["latent_size", "hiddens", "convolutional", "kl_weight", "max_replay_age"], "without a VAE"
            )
        if self.prior is None:
            self.refuse_unused(["prior_count", "frozen"], "without a prior")
        return self

    def named_files(self) -> list[str]:
        return [self.prior] if self.prior else []


class SMiRL(Reward):
    """The state is the density's statistics, then the number of steps taken in the episode."""

    Settings = SMiRLSettings
    settings: SMiRLSettings
    recordable = True
    rescored = False
    paid_after_death = True
    single_frame = True

    prior: Tensor | None

    def setup(self) -> None:
        settings = self.settings
        self.features = CoarseFeatures(self.spaces.parts, settings.image_size)
        low, high = self.features.low, self.features.high
        self.vae = None
        if settings.density == "vae":
            self.vae = VAE(self.features.width, settings.hiddens, settings.latent_size, self._picture_size())
            self.max_replay_age = settings.max_replay_age
            low, high = torch.full((2, settings.latent_size), torch.inf) * torch.tensor([[-1], [1]])
        self.density = self._make_density(low, high)
        self.first_count = settings.prior_count if settings.prior else 1.0
        self.register_buffer("prior", self._read_prior(settings.prior), persistent=False)

    def begin(self, obs: Tensors, generator: torch.Generator) -> Tensor:
        mean = self._encode(self.features(obs))
        variance = torch.zeros_like(mean)
        if self.prior is not None:
            samples = self._encode(self.prior)
            mean, variance = samples.mean(0).expand_as(mean), samples.var(0, correction=0).expand_as(mean)
        return torch.cat([self.density.fit(mean, variance, self.first_count), torch.zeros_like(mean[:, :1])], 1)

    def forward(self, batch: Transitions) -> Tensor:
        """r = log p(s'), with the density as it was before s' is added."""
        statistics, count, _ = self._unpack(batch.state)
        x = self._encode(self.features(batch.next_obs))
        return self.density.log_density(statistics, count, x, batch.died[:, None])

    def advance(self, state: Tensor, next_obs: Tensors, died: Tensor) -> Tensor:
        statistics, count, steps = self._unpack(state)
        if not self.settings.frozen:
            x = self._encode(self.features(next_obs))
            statistics = self.density.add(statistics, count, x, died[:, None])
        return torch.cat([statistics, steps + 1], 1)

    def observe(self, state: Tensor) -> Tensor:
        """The density's parameters and the time make the reward Markov."""
        statistics, count, steps = self._unpack(state)
        time = steps / self.spaces.usual_episode_steps
        return torch.cat([self.density.parameters_of(statistics, count), time], 1)

    def loss(self, batch: Transitions) -> Tensor | None:
        if self.vae is None:
            return None
        return self.vae.loss(self.features(batch.next_obs), self.settings.kl_weight)

    def picture(self, state: Tensor) -> np.ndarray | None:
        if self.vae:
            return self.features.as_picture(self.vae.decoder(state[None, : self.vae.latent_size])[0]).numpy()
        return self.features.as_picture(state[: self.features.width]).numpy()

    def _unpack(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        steps = state[:, -1:]
        count = torch.full_like(steps, self.first_count) if self.settings.frozen else steps + self.first_count
        return state[:, :-1], count, steps

    def _encode(self, features: Tensor) -> Tensor:
        return self.vae.mean(features) if self.vae else features

    def _picture_size(self) -> tuple[int, int] | None:
        if not self.settings.convolutional:
            return None
        if len(self.features.images) != 1 or self.features.others.width:
            raise SettingError("convolutional", "needs one image and nothing else. Pick it with `features`.")
        [image] = self.features.images.values()
        return image.height, image.width

    def _make_density(self, low: Tensor, high: Tensor) -> Density:
        if self.settings.density != "bernoulli":
            return Gaussian(low, high, self.settings.prior_variance, self.settings.min_variance)
        if low.min() < 0 or high.max() > 1:
            raise SettingError(
                "density",
                f"bernoulli needs observations in [0, 1], and these span [{low.min():g}, {high.max():g}]. "
                "Use gaussian.",
            )
        return Bernoulli()

    def _read_prior(self, name: str | None) -> Tensor | None:
        if name is None:
            return None
        features = self.features(self.view(read_states(plugins.path(name), self.view.env_parts)))
        if self.settings.density == "bernoulli" and (features.min() < 0 or features.max() > 1):
            raise SettingError("prior", f"{name} has values outside [0, 1], which bernoulli cannot model")
        return features
