"""Deep fixed-horizon Q-learning: one head for each horizon, and each bootstraps from the one below."""

from typing import Any

import torch
from torch import Tensor

from rl_service.algorithms.config import ArrayConfig
from rl_service.algorithms.dqn import TD_LOSSES, QModule, QNetwork
from rl_service.algorithms.fixed_horizon import fixed_horizon_targets, learned_horizons, reward_weights
from rl_service.algorithms.off_policy import ReplayLearner
from rl_service.rewards.reward_set import Columns


class FHQModule(QModule):
    def make_q_network(self) -> QNetwork:
        self.horizons = learned_horizons(self.settings.horizon, self.settings.n_step)
        return QNetwork(self.inputs, self.settings, self.actions.width, num_heads=len(self.horizons))


class FHQLearner(ReplayLearner):
    followed = "q"
    # A window that a time limit cuts short would need a head that is not learned.
    needs_whole_windows = True

    def build(self) -> None:
        super().build()
        settings = self.settings
        weights = reward_weights(settings.horizon, settings.n_step, settings.gamma)
        self.reward_weights = self._tensor(weights).float()
        self.horizons = self._tensor(self.agent.horizons)
        discounts = settings.gamma ** torch.arange(settings.horizon + settings.n_step, device=self.device)
        # Entry h is 1 + gamma + ... + gamma^(h-1).
        self.discount_sums = torch.cat([discounts.new_zeros(1), discounts.cumsum(0)]).float()

    def returns(self, rewards: Tensor, taken: Tensor, terminated: Tensor, after_death: Tensor) -> Columns:
        columns = {"rewards": rewards, "discount": self.settings.gamma**self.settings.n_step * ~terminated}
        if self.rewards.mixer.pays_after_death:
            # Each head pays for what is left of its own horizon.
            left = self.discount_sums[self.horizons] - self.discount_sums[taken.sum(1, keepdim=True)]
            columns["after_death"] = after_death[:, None] * left.clamp(min=0)
        return columns

    def compute_loss_for_module(self, *, batch: Columns, fwd_out: Columns, **kwargs: Any) -> Tensor:
        # Each horizon takes its own maximum, since horizons may prefer different actions.
        next_values = fwd_out["next_q"].amax(1)
        targets = fixed_horizon_targets(batch["rewards"], self.reward_weights, batch["discount"], next_values)
        if "after_death" in batch:
            targets += batch["after_death"]
        taken = fwd_out["q"].gather(1, batch["actions"][:, None, None].expand(-1, 1, len(self.horizons)))
        return self.log("loss/td", TD_LOSSES[self.settings.td_error_loss_fn](taken, targets[:, None]))


class FHQConfig(ArrayConfig):
    module_class = FHQModule
    default_learner_class = FHQLearner
