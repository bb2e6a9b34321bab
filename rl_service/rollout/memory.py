"""What an agent carries through an episode: its latest frames, and each reward's state."""

import torch
from torch import Tensor

from rl_service.networks.inputs import Tensors
from rl_service.rewards.reward_set import RewardSet


class EpisodeMemory:
    """Pure functions of a dict of [env, ...] tensors, shared by training, evaluation and export."""

    def __init__(self, rewards: RewardSet) -> None:
        self.rewards = rewards
        self.stacks = {name: part.frames for name, part in rewards.spaces.parts.items() if part.frames > 1}
        self.is_empty = not self.stacks and not rewards.stateful

    def begin(self, frames: Tensors, generator: torch.Generator) -> Tensors:
        stacks = {name: torch.stack([frames[name]] * depth, 1) for name, depth in self.stacks.items()}
        return self._pack(stacks, self.rewards.begin(frames | stacks, generator))

    def advance(self, memory: Tensors, frames: Tensors, died: Tensor) -> Tensors:
        stacks = {n: torch.cat([memory[f"frames/{n}"][:, 1:], frames[n][:, None]], 1) for n in self.stacks}
        return self._pack(stacks, self.rewards.advance(memory, frames | stacks, died))

    def observe(self, memory: Tensors, frames: Tensors) -> Tensors:
        """The policy's observation: the env's parts, then what rewards add."""
        return frames | {name: memory[f"frames/{name}"] for name in self.stacks} | self.rewards.observe(memory)

    @staticmethod
    def _pack(stacks: Tensors, states: Tensors) -> Tensors:
        return {f"frames/{name}": stack for name, stack in stacks.items()} | states
