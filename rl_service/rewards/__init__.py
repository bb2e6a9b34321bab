"""One file per reward: its settings, networks, formula and loss, as functions of batched tensors."""

from rl_service.rewards.base import Bonus, Reward, RewardSettings, Transitions

__all__ = ["Bonus", "Reward", "RewardSettings", "Transitions"]
