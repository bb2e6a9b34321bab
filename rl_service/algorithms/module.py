"""The RLModule that all our algorithms share. It holds everything that a rollout worker needs."""

from typing import Any, ClassVar

import torch
from ray.rllib.core.rl_module.torch.torch_rl_module import TorchRLModule
from torch import Tensor

from rl_service.networks.actions import actions_for
from rl_service.networks.encoder import use_bfloat16
from rl_service.networks.inputs import Inputs, Tensors
from rl_service.networks.recording import Recorded
from rl_service.rewards.reward_set import RewardSet
from rl_service.rollout.memory import EpisodeMemory


class AgentModule(TorchRLModule):
    training_only: ClassVar[tuple[str, ...]] = ()
    """Children that are not sent to rollout workers."""
    critic_keys: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the weights that only value states, which a trial may leave out when it starts from another."""

    def setup(self) -> None:
        self.settings = settings = self.model_config["settings"]
        spaces = self.model_config["spaces"]
        self.actions = actions_for(spaces.actions)
        self.rewards = RewardSet(self.model_config["rewards"], spaces)
        self.memory = EpisodeMemory(self.rewards)
        self.inputs = Inputs(self.rewards.policy_parts, getattr(settings, "normalize_observations", False))
        self.build_networks()
        if getattr(settings, "precision", None) == "bfloat16":
            use_bfloat16(self)
        self.decide = Recorded(self._decide)

    def build_networks(self) -> None:
        raise NotImplementedError

    def noise(self, shape: tuple[int, ...], generator: torch.Generator, explore: bool, env_steps: int) -> Tensor | None:
        """All the randomness of a fragment's actions, drawn at once. None stands for the greedy policy."""
        return self.actions.noise(shape, generator) if explore else None

    def act(self, obs: Tensors, noise: Tensor | None) -> Tensor:
        """A pure function of raw observations, so that it can be exported."""
        raise NotImplementedError

    def _decide(self, step: dict[str, Any]) -> Tensors:
        actions = self.act(step["obs"], step.get("noise"))
        return {"actions": actions, "for_env": self.actions.to_env(actions)}

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> Tensors:
        return self._forward_exploration(batch, explore=False)

    def _forward_exploration(self, batch: dict[str, Any], t: int = 0, explore: bool = True, **kwargs: Any) -> Tensors:
        rows = len(next(iter(batch["obs"].values())))
        return {"actions": self.act(batch["obs"], self.noise((rows,), torch.default_generator, explore, t))}

    def get_state(self, components: Any = None, *, inference_only: bool = False, **kwargs: Any) -> dict[str, Any]:
        skipped = tuple(f"{name}." for name in self.training_only) if inference_only else ()
        return {k: v.cpu().numpy().copy() for k, v in self.state_dict().items() if not k.startswith(skipped)}

    def set_state(self, state: dict[str, Any]) -> None:
        """Unlike RLlib's, this refuses to leave a layer at its random values."""
        missing, unexpected = self.load_state_dict({k: torch.tensor(v) for k, v in state.items()}, strict=False)
        if wrong := [name for name in missing if name.split(".")[0] not in self.training_only] + unexpected:
            raise ValueError(f"the weights do not match the network: {wrong}")
