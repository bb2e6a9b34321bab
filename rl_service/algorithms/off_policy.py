"""What DQN, FHQ and SAC share: replay, rescoring, n-step returns and target networks."""

import copy
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rl_service.algorithms.learner import ArrayLearner
from rl_service.algorithms.replay import ReplayBuffer, Windows
from rl_service.networks.moments import any_learner
from rl_service.rewards.reward_set import Columns
from rl_service.rollout.columns import map_columns, split_rows

# Batches for many updates are drawn together, up to about this size.
_BYTES_AT_ONCE = 4 * 2**20
_MOST_OF_A_GPU_FOR_REPLAY = 0.5


def frozen_copy(network: nn.Module) -> Any:
    return copy.deepcopy(network).requires_grad_(False)


class ReplayLearner(ArrayLearner):
    """The module has a child `target`, which is None or follows the child named in `followed`."""

    followed: ClassVar[str]
    needs_whole_windows: ClassVar[bool] = False

    def build(self) -> None:
        super().build()
        config, settings = self.config, self.settings
        ages = [reward.max_replay_age for reward in self.rewards.by_name.values() if reward.max_replay_age]
        capacity = min([settings.replay_capacity, *ages]) // config.num_shards
        frame_bytes = sum(part.frame_bytes for part in self.rewards.policy_parts.values())
        self.replay = ReplayBuffer(
            capacity,
            config.num_envs // config.num_shards,
            self.agent.memory.stacks,
            min_steps=settings.fragment_length(config.num_envs) + settings.n_step,
            device=self._device_with_room_for(capacity * frame_bytes),
        )
        self.batch_size = settings.train_batch_size // config.num_shards
        self.rescored = [
            name for name, reward in self.rewards.by_name.items() if reward.rescored and reward.settings.weight
        ]
        row_bytes = sum(part.blank(1).nbytes for part in self.rewards.policy_parts.values())
        rows = self.batch_size * (settings.n_step if self.rescored else 1)
        self.updates_at_once = max(1, _BYTES_AT_ONCE // (row_bytes * rows))
        self.updates_between_targets = max(
            1, round(settings.target_network_update_freq * settings.updates_per_env_step)
        )
        target = self.agent.target
        self._target = [p.data for p in target.parameters()] if target else []
        self._online = [p.data for p in getattr(self.agent, self.followed).parameters()]

    def _device_with_room_for(self, num_bytes: int) -> torch.device:
        if self.device.type == "cuda":
            free, total = torch.cuda.mem_get_info(self.device)
            if num_bytes < _MOST_OF_A_GPU_FOR_REPLAY * min(free, total * self.config.num_gpus_per_learner):
                return self.device
        return torch.device("cpu")

    def learn(self, fragment: Columns, steps: Columns, env_steps: int) -> None:
        settings = self.settings
        kept = self.rescored + list(self.rewards.trained)
        states = {name: state for name, state in fragment["states"].items() if name in kept}
        self.replay.add(fragment | {"states": states})
        learning_steps = env_steps - settings.num_steps_sampled_before_learning_starts
        while (owed := int(learning_steps * settings.updates_per_env_step) - self.updates) > 0:
            count = min(owed, self.updates_at_once) * self.batch_size
            windows = self.replay.sample(count, settings.n_step, self.random, self.needs_whole_windows)
            # Learners must agree, or those that go on would wait for the others' gradients for ever.
            if any_learner(windows is None, self.device):
                return
            assert windows is not None
            for batch in split_rows(self.prepare_batch(windows), self.batch_size):
                self.train_on(batch)
                if self._target and self.updates % self.updates_between_targets == 0:
                    torch._foreach_lerp_(self._target, self._online, settings.tau)

    @torch.no_grad()
    def prepare_batch(self, windows: Windows) -> Columns:
        positions, mixer = windows.positions, self.rewards.mixer
        first = self.read_steps(positions[:, 0], positions[:, 1])
        next_obs = first["next_obs"] if positions.shape[1] == 2 else self._observations(positions[:, -1])
        taken = self._tensor(windows.taken)
        terminated = self._tensor(self.replay.read("terminated", windows.last_step))
        raw = self._raw_rewards(windows, first)
        after_death = torch.zeros_like(first["task_reward"])
        if mixer.pays_after_death:
            last = raw[torch.arange(len(raw)), taken.sum(1) - 1]
            after_death = mixer.after_death(last).sum(1) * terminated
        inputs = {"inputs": self.agent.inputs(first["obs"]), "next_inputs": self.agent.inputs(next_obs)}
        returns = self.returns(mixer(raw).sum(2) * taken, taken, terminated, after_death)
        return inputs | returns | {"actions": first["actions"]} | self.reward_steps(first)

    def returns(self, rewards: Tensor, taken: Tensor, terminated: Tensor, after_death: Tensor) -> Columns:
        """The target is reward + discount x the value of the window's last observation."""
        gamma = self.settings.gamma
        discount = gamma ** taken.sum(1)
        reward = rewards @ gamma ** torch.arange(rewards.shape[1], device=self.device, dtype=torch.float32)
        reward += discount * after_death * self.rewards.endless_horizon(gamma)
        return {"reward": reward, "discount": discount * ~terminated}

    def _raw_rewards(self, windows: Windows, first: Columns) -> Tensor:
        """[batch, step, reward] columns, with those that depend on a model computed from the current one."""
        # Steps past a window's end repeat its last one, and are masked later.
        starts = np.where(windows.taken, windows.positions[:, :-1], windows.last_step[:, None])
        raw = self._tensor(self.replay.read("rewards", starts))
        if self.rescored:
            steps = first if starts.shape[1] == 1 else self.read_steps(starts.ravel(), windows.positions[:, 1:].ravel())
            for column, name in enumerate(self.rewards.by_name):
                if name in self.rescored:
                    raw[..., column] = self.rewards.score_one(name, steps).view(starts.shape)
        return raw

    def read_steps(self, starts: np.ndarray, ends: np.ndarray) -> Columns:
        columns = {name: self.replay.read(name, starts) for name in ("actions", "task_reward", "died", "states")}
        observations = {"obs": self._observations(starts), "next_obs": self._observations(ends)}
        return map_columns(self._tensor, columns) | observations

    def _observations(self, positions: np.ndarray) -> Columns:
        return {name: x.to(self.device) for name, x in self.replay.observations(positions).items()}

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        return super().get_state(components) | ({} if components else {"replay": self.replay.get_state()})

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.replay.set_state(state["replay"])
