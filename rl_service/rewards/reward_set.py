"""The rewards of one trial, run together."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rl_service import plugins
from rl_service.core.columns import select
from rl_service.core.fragment import Steps
from rl_service.envs.info import InfoKeys
from rl_service.envs.spaces import Part, Spaces
from rl_service.errors import InputError, SettingError
from rl_service.networks.inputs import Tensors
from rl_service.networks.recording import may_record
from rl_service.rewards.base import TRAINING_SETTINGS, Reward, Transitions
from rl_service.rewards.mixer import Mixer
from rl_service.rewards.python_state import PythonState
from rl_service.rewards.registry import BUILT_IN, RewardSections, metric_name, reward_class


class RewardSet(nn.Module):
    def __init__(self, sections: RewardSections, spaces: Spaces) -> None:
        super().__init__()
        self.spaces = spaces
        self.references = {metric_name(reference): reference for reference in sections}
        self.by_name = {metric_name(ref): _build(ref, section, spaces) for ref, section in sections.items()}
        # Prefixed, because a module cannot have a child named after one of its methods, such as `train`.
        self.members = nn.ModuleDict({f"reward_{name}": reward for name, reward in self.by_name.items()})
        self.mixer = Mixer(self.by_name)
        self.trained = {name: r for name, r in self.by_name.items() if trainable_parameters(r)}
        self.keeping_statistics = dict(self._overriding("update_statistics"))

        self.stateful = dict(self._overriding("begin"))
        self.recalling = dict(self._overriding("recall"))
        self.stacks = {name: part.frames for name, part in spaces.parts.items() if part.frames > 1}
        self.info_keys = self._gather_info_keys()
        self.may_record = all(may_record(type(reward)) for reward in self.trained.values())
        users = [name for name, reference in self.references.items() if reference not in BUILT_IN]
        self.python_states = {name: PythonState(self.by_name[name]) for name in users}
        with torch.no_grad():
            blank = {n: torch.from_numpy(p.blank(2)) for n, p in spaces.parts.items()}
            states = self.begin(blank, torch.Generator())
            self.state_widths = {name: state.shape[1] for name, state in states.items()}
            self.observed = {name: r for name, r in self.stateful.items() if r.settings.observe}
            shown = zip(self.observe(states).items(), self.observed.values(), strict=True)
            added = {name: Part.vector(x.shape[1], r.fixed_deviation) for (name, x), r in shown}
        self.policy_parts = spaces.parts | added
        for name, reward in self.by_name.items():
            self._refuse_idle_settings(name, reward)
        for name in self.stateful.keys() & self.recalling.keys():
            raise InputError(f"{self.references[name]} has both begin() and recall(), and a step has one state")

    def begin(self, obs: Tensors, generator: torch.Generator) -> dict[str, Any]:
        return {name: reward.begin(reward.view(obs), generator) for name, reward in self.stateful.items()}

    def advance(self, states: Tensors, next_obs: Tensors, died: Tensor) -> Tensors:
        return {name: r.advance(states[name], r.view(next_obs), died) for name, r in self.stateful.items()}

    def observe(self, states: Tensors) -> Tensors:
        return {f"rewards/{name}": reward.observe(states[name]) for name, reward in self.observed.items()}

    def transitions(self, name: str, steps: Steps[Tensor]) -> Transitions:
        """What one reward may see of a flat batch of steps."""
        reward = self.by_name[name]
        state = steps.states[name] if name in steps.states else steps.task_reward[:, None][:, :0]
        obs, next_obs = reward.view(steps.obs), reward.view(steps.next_obs)
        info = {key: steps.info[key] for key in reward.info_keys}
        return Transitions(obs, steps.actions, next_obs, steps.task_reward, steps.died, state, info)

    def new_memories(self, num_envs: int) -> dict[str, Any]:
        return {name: reward.new_memory(num_envs) for name, reward in self.recalling.items()}

    def recall(self, memories: dict[str, Any], steps: Steps[Tensor], first: Tensor) -> Tensors:
        """What to add to the `states` of consecutive steps. `first` is [time, env], and marks where episodes begin."""
        return {
            name: reward.recall(memories[name], self.transitions(name, steps), first).reshape(first.numel(), 1).float()
            for name, reward in self.recalling.items()
        }

    def counts(self, name: str) -> bool:
        """Whether the reward is paid, or multiplies one that is."""
        paid = [(other, r.settings.times or "") for other, r in self.by_name.items() if r.settings.weight]
        return any(name in (other, metric_name(times)) for other, times in paid)

    def score_one(self, name: str, steps: Steps[Tensor]) -> Tensor:
        rewards = self.by_name[name](self.transitions(name, steps))
        expected = steps.task_reward.shape
        if not isinstance(rewards, Tensor) or rewards.shape != expected:
            found = list(rewards.shape) if isinstance(rewards, Tensor) else f"a {type(rewards).__name__}"
            raise InputError(f"{self.references[name]} must return a tensor of shape {list(expected)}, not {found}")
        return rewards.float()

    def score(self, steps: Steps[Tensor]) -> Tensor:
        """[batch, reward] raw columns."""
        return torch.stack([self.score_one(name, steps) for name in self.by_name], 1)

    def losses(self, steps: Steps[Tensor]) -> Tensors:
        """Each on its share of the steps, which must be in random order."""
        losses = {}
        for name, reward in self.trained.items():
            batch, share = self.transitions(name, steps), reward.settings.batch_share
            losses[name] = reward.loss(
                batch if share == 1 else select(batch, slice(math.ceil(share * len(batch.died))))
            )
        return {name: loss for name, loss in losses.items() if loss is not None}

    @torch.no_grad()
    def update_statistics(self, steps: Steps[Tensor]) -> None:
        for name, reward in self.keeping_statistics.items():
            reward.update_statistics(self.transitions(name, steps))

    def discount_left(self, gamma: float) -> float:
        """gamma + gamma^2 + ... At a gamma of 1, an episode's length stands in for it."""
        return gamma / (1 - gamma) if gamma < 1 else self.spaces.usual_episode_steps

    def _gather_info_keys(self) -> InfoKeys:
        gathered: InfoKeys = {}
        for name, reward in self.by_name.items():
            if isinstance(keys := reward.info_keys, str):
                raise InputError(f"{self.references[name]}: info_keys should be a list, as in ['{keys}']")
            wanted: InfoKeys = keys if isinstance(keys, dict) else dict.fromkeys(keys)
            for key, default in wanted.items():
                if not np.array_equal(np.asarray(gathered.setdefault(key, default)), np.asarray(default)):
                    raise InputError(f"two rewards give different values for a missing info['{key}']")
        return gathered

    def _overriding(self, method: str) -> Iterator[tuple[str, Reward]]:
        for name, reward in self.by_name.items():
            if getattr(type(reward), method) is not getattr(Reward, method):
                yield name, reward

    def _refuse_idle_settings(self, name: str, reward: Reward) -> None:
        try:
            if name not in self.trained:
                reward.settings.refuse_unused(TRAINING_SETTINGS, "on a reward that trains no network")
            if name not in self.stateful:
                reward.settings.refuse_unused(["observe"], "on a reward without per-episode state")
        except SettingError as error:
            raise error.within("rewards", self.references[name]) from error


def trainable_parameters(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _build(reference: str, section: dict[str, Any], spaces: Spaces) -> Reward:
    cls = reward_class(reference)
    try:
        with plugins.among_files():
            return cls(cls.Settings.model_validate(section), spaces)
    except SettingError as error:
        raise error.within("rewards", reference) from error
