"""The contract for acting: the RLModule that holds everything a rollout worker needs."""

import logging
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch.torch_rl_module import TorchRLModule
from torch import Tensor

from rl_service import plugins
from rl_service.core.entries import MASK, PREVIOUS_ACTION, RECURRENT_STATE
from rl_service.envs.spaces import Part, Spaces
from rl_service.networks.actions import actions_for
from rl_service.networks.inputs import Tensors
from rl_service.networks.recording import Recorded, may_record
from rl_service.rewards.registry import RewardSections
from rl_service.rewards.reward_set import RewardSet

# RLlib warns about its own use of a deprecated argument whenever a module is built.
logging.getLogger("ray._common.deprecation").setLevel(logging.ERROR)


class Decision(NamedTuple):
    actions: Tensor
    """As the networks see them."""
    for_env: Tensor
    outputs: Tensor
    """What the actions were chosen from."""
    memory: Tensors
    """What a recurrent policy adds to its next observation."""


class Agent[S](TorchRLModule):
    """A policy is `encode`, then `head`, then `choose`. All three are pure, so that they can be exported."""

    training_only: ClassVar[tuple[str, ...]] = ()
    """Children that are not sent to rollout workers."""
    critic_keys: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the weights that only value states, which a trial may leave out when it starts from another."""
    keeps_log_prob: ClassVar[bool] = False
    """Whether fragments get a `log_prob` column, from `log_probability`."""
    in_bfloat16 = False

    @classmethod
    def spec(cls, settings: S, rewards: RewardSections, spaces: Spaces) -> RLModuleSpec:
        boxes = {name: gym.spaces.Box(p.low.min(), p.high.max(), p.stacked_shape) for name, p in spaces.parts.items()}
        return RLModuleSpec(
            module_class=cls,
            observation_space=gym.spaces.Dict(list(boxes.items())),
            action_space=spaces.actions,
            model_config={"settings": settings, "rewards": rewards, "spaces": spaces},
        )

    def setup(self) -> None:
        self.settings: S = self.model_config["settings"]
        self.spaces: Spaces = self.model_config["spaces"]
        self.actions = actions_for(self.spaces.actions)
        self.rewards = RewardSet(self.model_config["rewards"], self.spaces)
        self.memory_parts: dict[str, Part] = {}
        """Empty for a feed-forward policy."""
        self.parts = self.rewards.policy_parts | (
            {MASK: Part.control(m.width, "bool")} if (m := self.spaces.mask) else {}
        )
        """Everything that an observation holds."""
        with plugins.among_files():
            self.build()
        self.decide: Callable[[Tensors, Tensor | None], Decision] = Recorded(self.act) if self.may_record else self.act

    @property
    def may_record(self) -> bool:
        return may_record(type(self))

    def build(self) -> None:
        raise NotImplementedError

    def set_training(self, is_updating: bool) -> None:
        """Switches layers that act otherwise in an update, as dropout does."""

    def update_statistics(self, obs: Tensors) -> None:
        """Runs in the Learner, once for each new observation."""

    def noise(self, shape: tuple[int, ...], generator: torch.Generator, explore: bool, env_steps: int) -> Tensor | None:
        """All the randomness of a fragment's actions, drawn at once. None stands for the greedy policy."""
        return self.actions.noise(shape, generator) if explore else None

    def encode(self, obs: Tensors) -> tuple[Tensor, Tensor | None]:
        """The features of raw observations and, for a recurrent policy, its next state."""
        raise NotImplementedError

    def head(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def choose(self, outputs: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tensor:
        return self.actions.choose(outputs if noise is None else outputs + noise, mask)

    def log_probability(self, outputs: Tensor, actions: Tensor, mask: Tensor | None) -> Tensor:
        raise NotImplementedError

    def act(self, obs: Tensors, noise: Tensor | None) -> Decision:
        features, state = self.encode(obs)
        outputs = self.head(features)
        actions = self.choose(outputs, noise, obs.get(MASK))
        memory = {} if state is None else {RECURRENT_STATE: state, PREVIOUS_ACTION: self.actions.encode(actions)}
        return Decision(actions, self.actions.to_env(actions), outputs, memory)

    def blank_memory(self, rows: int) -> Tensors:
        return {name: torch.zeros(rows, part.width) for name, part in self.memory_parts.items()}

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> Tensors:
        return self._forward_exploration(batch, explore=False)

    def _forward_exploration(self, batch: dict[str, Any], t: int = 0, explore: bool = True, **kwargs: Any) -> Tensors:
        """RLlib's way in. `obs` is one tensor, or a dict with every name in `parts`."""
        obs = batch["obs"] if isinstance(batch["obs"], dict) else {"obs": batch["obs"]}
        if missing := self.parts.keys() - obs.keys():
            raise ValueError(f"obs lacks {sorted(missing)}. `rl_service.load_policy` keeps an episode's state for you.")
        noise = self.noise((len(next(iter(obs.values()))),), torch.default_generator, explore, t)
        decision = self.act(obs, noise)
        return {"actions": decision.actions, "actions_for_env": decision.for_env} | decision.memory

    def get_state(self, components: Any = None, *, inference_only: bool = False, **_: Any) -> dict[str, np.ndarray]:
        skipped = tuple(f"{name}." for name in self.training_only) if inference_only else ()
        return {k: v.cpu().numpy().copy() for k, v in self.state_dict().items() if not k.startswith(skipped)}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        """Unlike RLlib's, this refuses to leave a layer at its random values."""
        missing, unexpected = self.load_state_dict({k: torch.tensor(v) for k, v in state.items()}, strict=False)
        if wrong := [name for name in missing if name.split(".")[0] not in self.training_only] + unexpected:
            raise ValueError(f"the weights do not match the network: {wrong}")
