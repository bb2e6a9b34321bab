"""A policy as a function of one env's own observations."""

from typing import Any

import numpy as np
import torch

from rl_service.core.entries import MASK
from rl_service.envs.masks import MASK_KEY
from rl_service.envs.spaces import Arrays
from rl_service.rollout.agent import Agent
from rl_service.rollout.player import Player


class Actor:
    """Call it once on every observation, and `reset` it between episodes."""

    def __init__(self, module: Agent[Any], explore: bool = False, seed: int = 0, env_steps: int = 0) -> None:
        """`env_steps` is how far training had got, on which schedules of exploration depend."""
        self.module, self.explore, self.env_steps = module, explore, env_steps
        self.player = Player(module, seed)
        self.reset()

    def reset(self) -> None:
        self._has_begun = False

    @torch.inference_mode()
    def __call__(self, observation: Any, died: bool = False, action_mask: Any = None) -> Any:
        """The action to pass to `env.step`.

        `died` is `info["died"]`, in games that restart within an episode. `action_mask` is for an env that gives
        its mask in `info` or through `action_masks()`.
        """
        frames = self._frames(observation, action_mask)
        if self._has_begun:
            self.player.see(frames, np.array([bool(died)]))
        else:
            self.player.begin(frames)
            self._has_begun = True
        decision = self.player.decide(self.module.noise((1,), self.player.generator, self.explore, self.env_steps))
        return self.module.spaces.action_layout.for_each_env(decision.for_env.numpy().copy())[0]

    def _frames(self, observation: Any, action_mask: Any) -> Arrays:
        spaces = self.module.spaces
        frames = spaces.stack([observation])
        for name, part in spaces.parts.items():
            if frames[name].shape[1:] != part.shape:
                raise ValueError(f"'{name}' should have the shape {part.shape}, not {frames[name].shape[1:]}")
        if spaces.mask is None:
            if action_mask is not None:
                raise ValueError("this policy was trained without an action mask, and cannot obey one")
            return frames
        if action_mask is None:
            if spaces.mask.source != "observation":
                given = f"info['{MASK_KEY}']" if spaces.mask.source == "info" else "env.unwrapped.action_masks()"
                raise ValueError(f"this policy was trained with an action mask. Pass action_mask={given}.")
            action_mask = observation[MASK_KEY]
        return frames | {MASK: spaces.mask.flatten(action_mask)[None]}
