"""Deep fixed-horizon Q-learning: one head for each horizon, and each bootstraps from the one below."""

from typing import Any

import numpy as np
from torch import Tensor

from rl_service.algorithms.dqn import TD_LOSSES, QAgent, QValues
from rl_service.algorithms.fixed_horizon import bootstrapped, learned_horizons, reward_weights
from rl_service.algorithms.off_policy import ReplayBatch, ReplayLearner
from rl_service.algorithms.settings import FHQSettings


class FHQAgent(QAgent[FHQSettings]):
    recordable = True

    @property
    def num_heads(self) -> int:
        return len(learned_horizons(self.settings.horizon, self.settings.n_step))


class FHQ(ReplayLearner[FHQSettings, FHQAgent]):
    Settings, Agent = FHQSettings, FHQAgent
    followed = "q"
    recordable = True
    # A window that a time limit cuts short would need a head that is not learned.
    needs_whole_windows = True

    def build(self) -> None:
        super().build()
        horizon, n, gamma = self.settings.horizon, self.settings.n_step, self.settings.gamma
        self.reward_weights = self._tensor(reward_weights(horizon, n, gamma)).float()
        # [step, head]: gamma + gamma^2 + ..., over what is left of the head's horizon after that step.
        steps_left = (learned_horizons(horizon, n) - 1 - np.arange(n)[:, None]).clip(min=0)
        self.discount_left = self._tensor(np.append(0.0, np.cumsum(gamma ** np.arange(1, horizon)))[steps_left]).float()

    def returns(self, raw: Tensor, fatal: Tensor, taken: Tensor) -> Tensor:
        """[batch, head]."""
        paid = self.rewards.mixer.pay(raw[:, :, None], fatal[..., None], self.discount_left[..., None]).sum(3)
        return (paid * taken[..., None] * self.reward_weights).sum(1)

    def compute_loss_for_module(self, *, batch: ReplayBatch, fwd_out: QValues, **kwargs: Any) -> Tensor:
        # Each horizon takes its own maximum, since horizons may prefer different actions.
        next_values = self.agent.best_value(fwd_out.next_q, batch.next_mask)
        targets = bootstrapped(batch.reward.clone(), batch.discount, next_values)
        actions = self.agent.combinations.number_of(batch.actions)
        taken = fwd_out.q.gather(1, actions[:, None, None].expand(-1, 1, targets.shape[1]))
        return self.log("loss/td", TD_LOSSES[self.settings.td_error_loss_fn](taken, targets[:, None]))
