"""Action masks, in the three places where envs put them, as one flag for each option of each choice."""

from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from rl_service.envs.actions import ActionLayout
from rl_service.errors import InputError

MASK_KEY = "action_mask"


@dataclass(frozen=True)
class Mask:
    source: Literal["observation", "info", "method"]
    layout: ActionLayout

    @property
    def width(self) -> int:
        return sum(self.layout.sizes)

    def read(self, env: gym.Env[Any, Any], observation: Any, info: dict[str, Any]) -> np.ndarray:
        """A step whose `info` has no mask allows everything."""
        if self.source == "method":
            return self.flatten(env.get_wrapper_attr("action_masks")())
        return self.flatten(observation[MASK_KEY] if self.source == "observation" else info.get(MASK_KEY))

    def first_allowed(self, flags: np.ndarray) -> Any:
        """An action for the env's `step`."""
        layout = self.layout
        options = [piece.argmax() for piece in np.split(flags, np.cumsum(layout.sizes)[:-1])]
        return layout.unpack(np.append(np.add(options, layout.starts), np.clip(0, layout.low, layout.high)))

    def flatten(self, mask: Any) -> np.ndarray:
        flags = np.ones(self.width, bool) if mask is None else _flags(mask, self.layout.space)
        if len(flags) != self.width:
            raise InputError(
                f"the action mask has {len(flags)} entries, and the actions have {self.width} options. "
                "Give one for each option of each choice, or set env.action_mask to false."
            )
        return flags


def _flags(mask: Any, space: Any) -> np.ndarray:
    """Takes one flat array, or masks nested as `space.sample` takes them."""
    if isinstance(space, gym.spaces.Box):
        return np.empty(0, bool)
    if mask is None:
        return np.ones(sum(ActionLayout(space).sizes), bool)
    if isinstance(space, gym.spaces.Dict) and isinstance(mask, dict):
        return np.concatenate([_flags(mask.get(key), entry) for key, entry in space.items()])
    if isinstance(mask, tuple | list) and any(entry is None or not np.isscalar(entry) for entry in mask):
        spaces = space if isinstance(space, gym.spaces.Tuple) else [None] * len(mask)
        return np.concatenate([_flags(*pair) for pair in zip(mask, spaces, strict=True)])
    flags = np.ravel(mask)
    if isinstance(space, gym.spaces.MultiBinary) and len(flags) == np.prod(space.shape):
        # Gymnasium's form: 0 or 1 forces that value, and 2 allows both.
        return np.stack([flags != 1, flags != 0], 1).ravel()
    return flags.astype(bool)


def find_mask(env: gym.Env[Any, Any]) -> Mask | None:
    """Starts an episode and takes a step, since `info` declares nothing."""
    layout = ActionLayout(env.action_space)
    if not layout.sizes:
        return None
    if isinstance(env.observation_space, gym.spaces.Dict) and MASK_KEY in env.observation_space.spaces:
        return Mask("observation", layout)
    if env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks")):
        return Mask("method", layout)
    env.action_space.seed(0)
    if MASK_KEY in env.reset(seed=0)[1] or MASK_KEY in env.step(env.action_space.sample())[4]:
        return Mask("info", layout)
    return None
