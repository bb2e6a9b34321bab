"""RE3 (Seo et al., ICML 2021): r = log(1 + 100 x the distance to the k-th nearest state), in random features."""

from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from rl_service.errors import SettingError
from rl_service.networks.distillation import RandomFeatures
from rl_service.networks.moments import gather_across_learners
from rl_service.rewards.base import Bonus, RewardSettings, Transitions
from rl_service.settings import Count

# Kept features would lose their meaning if the inputs' statistics went on changing.
_STEPS_TO_SETTLE = 1000
_INPUT_LIMIT = 100.0
# Makes usual distances well over 1. Below that the logarithm does nothing, and a few far states drown out the rest.
_DISTANCE_GAIN = 100.0


class RE3Settings(RewardSettings):
    k: Count = 10
    """Which neighbour's distance counts."""
    memory_size: Annotated[Count, Field(le=2**20)] = 1024
    """How many earlier states are kept, as an even sample of all. The work for each step grows with it."""
    feature_size: Count = 16
    """The width of the random network's output."""
    hiddens: list[Count] = [64]  # noqa: RUF012
    """Its hidden layers."""

    @model_validator(mode="after")
    def _check_k(self) -> Self:
        if self.k > self.memory_size:
            raise SettingError("k", f"cannot exceed memory_size, {self.memory_size}")
        return self


class RE3(Bonus):
    Settings = RE3Settings
    settings: RE3Settings
    single_frame = counts_steps = True
    version = 2

    kept: Tensor
    steps_seen: Tensor

    def setup(self) -> None:
        settings = self.settings
        self.features = RandomFeatures(self.spaces.parts, settings.hiddens, settings.feature_size, 0, _INPUT_LIMIT)
        self.register_buffer("kept", torch.zeros(settings.memory_size, settings.feature_size))
        self.register_buffer("steps_seen", torch.tensor(-_STEPS_TO_SETTLE))

    def forward(self, batch: Transitions) -> Tensor:
        if self.steps_seen < self.settings.k:
            return torch.zeros_like(batch.task_reward)
        distances = torch.cdist(self.features(batch.next_obs), self.kept[: int(self.steps_seen)])
        return (_DISTANCE_GAIN * distances.topk(self.settings.k, largest=False).values[:, -1]).log1p()

    def update_statistics(self, batch: Transitions) -> None:
        if is_settling := int(self.steps_seen) < 0:
            self.features.update(batch.next_obs)
        new = gather_across_learners(self.features(batch.next_obs))
        if is_settling and int(self.steps_seen) + len(new) < 0:
            self.steps_seen += len(new)
        else:
            self._keep_a_sample(new, max(0, int(self.steps_seen)))

    def _keep_a_sample(self, new: Tensor, seen: int) -> None:
        """Reservoir sampling. The seed is the count, so that all Learners draw alike."""
        numbers, size = torch.arange(seen, seen + len(new)), len(self.kept)
        draws = torch.rand(len(new), generator=torch.Generator().manual_seed(seen), dtype=torch.float64)
        slots = numbers.where(numbers < size, (draws * (numbers + 1)).long()).tolist()
        rows = {slot: row for row, slot in enumerate(slots) if slot < size}
        self.kept[list(rows)] = new[list(rows.values())]
        self.steps_seen.fill_(seen + len(new))
