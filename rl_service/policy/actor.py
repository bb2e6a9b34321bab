"""A policy as a function of one env's own observations."""

from typing import Any

import numpy as np
import torch

from rl_service.networks.inputs import Tensors
from rl_service.seeding import derive_seed


class Actor:
    """Call it once on every observation, and `reset` it between episodes."""

    def __init__(self, module: Any, explore: bool = False, seed: int = 0, env_steps: int = 0) -> None:
        """`env_steps` is how far training had got, on which schedules of exploration depend."""
        self.module, self.explore, self.env_steps = module, explore, env_steps
        self.generator = torch.Generator().manual_seed(derive_seed(seed, "policy"))
        self.reset()

    def reset(self, first_states: Tensors | None = None) -> None:
        """`first_states` replaces, by reward, the [1, width] state with which the episode begins."""
        self.memory: Tensors | None = None
        self._first_states = first_states or {}

    @torch.inference_mode()
    def see(self, observation: Any, died: bool = False) -> Tensors:
        """Brings the episode's memory up to date, and returns the policy's input."""
        functions = self.module.memory
        arrays = self.module.rewards.spaces.stack([observation])
        frames = {name: torch.from_numpy(array) for name, array in arrays.items()}
        for name, part in self.module.rewards.spaces.parts.items():
            if frames[name].shape[1:] != part.shape:
                raise ValueError(f"'{name}' should have the shape {part.shape}, not {tuple(frames[name].shape[1:])}")
        if self.memory is None:
            self.memory = functions.begin(frames, self.generator) | self._first_states
        else:
            self.memory = functions.advance(self.memory, frames, torch.tensor([bool(died)]))
        return functions.observe(self.memory, frames)

    @torch.inference_mode()
    def choose(self, inputs: Tensors) -> int | np.ndarray:
        noise = self.module.noise((1,), self.generator, self.explore, self.env_steps)
        action = self.module.actions.to_env(self.module.act(inputs, noise))[0]
        return action.numpy() if action.dim() or action.is_floating_point() else int(action)

    def __call__(self, observation: Any, died: bool = False) -> int | np.ndarray:
        """The action to pass to `env.step`. `died` is `info["died"]`, in games that restart within an episode."""
        return self.choose(self.see(observation, died))
