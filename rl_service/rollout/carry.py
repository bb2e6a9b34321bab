"""What an agent carries through an episode. Training, evaluation, videos and export all step it here."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rl_service.core.columns import Columns
from rl_service.networks.inputs import Tensors
from rl_service.rewards.reward_set import RewardSet


@dataclass
class Carry(Columns):
    """Its methods are pure functions of [env, ...] tensors.

    `frames` are the newest values: the env's parts, and whichever of the mask, the recurrent state and the
    previous action the agent has.
    """

    obs: Tensors
    """The policy's input: the frames, stacked where the spec asks for that, and then what rewards add."""
    states: Tensors
    """Each reward's state."""

    @classmethod
    def begin(
        cls, rewards: RewardSet, frames: Tensors, generator: torch.Generator, first_states: Tensors | None = None
    ) -> Carry:
        """`first_states` replaces, by reward, the states with which the first envs begin."""
        obs = frames | {name: torch.stack([frames[name]] * depth, 1) for name, depth in rewards.stacks.items()}
        states = rewards.begin(obs, generator)
        for name, given in (first_states or {}).items():
            states[name] = torch.cat([given, states[name][len(given) :]])
        return cls(obs | rewards.observe(states), states)

    def see(self, rewards: RewardSet, frames: Tensors, died: Tensor) -> Carry:
        obs = frames | {name: torch.cat([self.obs[name][:, 1:], frames[name][:, None]], 1) for name in rewards.stacks}
        states = rewards.advance(self.states, obs, died)
        return Carry(obs | rewards.observe(states), states)
