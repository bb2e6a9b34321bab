"""The env's own reward."""

from torch import Tensor

from rl_service.rewards.base import Reward, Transitions


class Task(Reward):
    rescored = False

    def setup(self) -> None:
        self.settings.refuse_unused(["features"], "on the env's own reward")

    def forward(self, batch: Transitions) -> Tensor:
        return batch.task_reward
