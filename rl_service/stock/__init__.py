"""Our rewards under RLlib's own PPO, APPO, DQN and SAC."""

from rl_service.stock.attach import add_rewards

__all__ = ["add_rewards"]
