"""What DQN, FHQ and SAC share: replay, rescoring, n-step returns and target networks."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rl_service.algorithms.agent import NetworkAgent
from rl_service.algorithms.learner import ArrayLearner, Batch
from rl_service.algorithms.settings import ReplaySettings
from rl_service.core.columns import map_columns, split_evenly
from rl_service.core.entries import MASK
from rl_service.core.fragment import Fragment, Steps
from rl_service.learning.replay import ReplayBuffer, Windows
from rl_service.learning.sequences import Sequences, sample_sequences
from rl_service.networks.inputs import Tensors
from rl_service.networks.moments import any_learner
from rl_service.networks.recurrent import FIRST, WANTED
from rl_service.torch_internals import copy_each, lerp_each

# Batches for many updates are drawn together, up to about this size.
_BYTES_AT_ONCE = 4 * 2**20
_MOST_OF_A_GPU_FOR_REPLAY = 0.5


@dataclass
class ReplayBatch(Batch):
    """The target is reward + discount x the value of `next_inputs`, which lie up to n steps on."""

    inputs: Tensors
    actions: Tensor
    reward: Tensor
    discount: Tensor
    next_inputs: Tensors
    next_mask: Tensor | None


class ReplayLearner[S: ReplaySettings, A: NetworkAgent[Any]](ArrayLearner[S, A, ReplayBatch]):
    """The agent has a child `target`, which is None or follows the child named in `followed`."""

    Settings: ClassVar[type[ReplaySettings]] = ReplaySettings
    followed: ClassVar[str]
    needs_whole_windows: ClassVar[bool] = False

    def build(self) -> None:
        super().build()
        settings, parts, shards = self.settings, self.agent.parts.values(), self.resources.num_shards
        ages = [reward.max_replay_age for reward in self.rewards.by_name.values() if reward.max_replay_age]
        capacity = min([settings.replay_capacity, *ages]) // shards
        self.replay = ReplayBuffer(
            capacity,
            self.resources.num_envs // shards,
            self.rewards.stacks,
            min_steps=settings.fragment_length(self.resources.num_envs) + settings.steps_read_together,
            device=self._device_with_room_for(capacity * sum(part.frame_bytes for part in parts)),
        )
        self.batch_size = settings.train_batch_size // shards
        self.rescored = [
            name for name, reward in self.rewards.by_name.items() if reward.rescored and self.rewards.counts(name)
        ]
        rows = self.batch_size * (settings.n_step if self.rescored else 1)
        self.updates_at_once = max(1, _BYTES_AT_ONCE // (sum(part.blank(1).nbytes for part in parts) * rows))
        self.updates_between_targets = max(
            1, round(settings.target_network_update_freq * settings.updates_per_env_step)
        )
        self._networks: list[nn.Module] = [self.agent.target, getattr(self.agent, self.followed)]
        self._weights = [[p.data for p in net.parameters()] for net in self._networks] if self.agent.target else []

    def _device_with_room_for(self, num_bytes: int) -> torch.device:
        if self.device.type == "cuda":
            free, total = torch.cuda.mem_get_info(self.device)
            if num_bytes < _MOST_OF_A_GPU_FOR_REPLAY * min(free, total * self.resources.num_gpus_per_learner):
                return torch.device(self.device)
        return torch.device("cpu")

    def learn(self, fragment: Fragment[np.ndarray], steps: Fragment[Tensor], env_steps: int) -> None:
        settings = self.settings
        self.replay.add(fragment, states_of=[*self.rescored, *self.rewards.trained])
        learning_steps = env_steps - settings.num_steps_sampled_before_learning_starts
        while (owed := int(learning_steps * settings.updates_per_env_step) - self.updates) > 0:
            count = min(owed, self.updates_at_once)
            drawn = self._draw(count)
            # Learners must agree, or those that go on would wait for the others' gradients for ever.
            if any_learner(drawn is None, self.device) or drawn is None:
                return
            for batch in split_evenly(self.prepare_batch(drawn), count):
                self.train_on(batch)
                if self._weights and self.updates % self.updates_between_targets == 0:
                    self._move_target()

    def _draw(self, num_batches: int) -> Windows | Sequences | None:
        settings, whole = self.settings, self.needs_whole_windows
        if not settings.recurrent:
            return self.replay.sample(num_batches * self.batch_size, settings.n_step, self.random, whole)
        lengths = settings.burn_in_len, settings.max_seq_len, settings.n_step
        return sample_sequences(self.replay, num_batches, self.batch_size, *lengths, self.random, whole)

    def _move_target(self) -> None:
        lerp_each(self._weights[0], self._weights[1], self.settings.tau)
        # A user's encoder may keep statistics, as batch normalisation does.
        if self.settings.encoder and (buffers := list(self._networks[0].buffers())):
            copy_each(buffers, list(self._networks[1].buffers()))

    @torch.no_grad()
    def prepare_batch(self, drawn: Windows | Sequences) -> ReplayBatch:
        windows = drawn.windows if isinstance(drawn, Sequences) else drawn
        positions, stored = windows.positions, self.replay.stored
        first = self.read_steps(positions[:, 0], positions[:, 1])
        next_obs = first.next_obs if positions.shape[1] == 2 else self._observations(positions[:, -1])
        # Steps past a window's end repeat its last one, and are masked by `taken`.
        starts = np.where(windows.taken, positions[:, :-1], windows.last_step[:, None])
        taken, terminated = self._tensor(windows.taken), self._tensor(stored.terminated[starts])
        fatal = terminated & self._tensor(stored.died[starts])
        reward = self.returns(self._raw_rewards(starts, positions[:, 1:], first), fatal, taken)
        discount = self.settings.gamma ** taken.sum(1) * ~terminated[:, -1]
        if isinstance(drawn, Sequences):
            rows = self.agent.inputs(self._observations(drawn.positions.ravel()))
            rows[FIRST] = self._tensor(stored.episode_step[drawn.positions] == 0)
            inputs, next_inputs = (rows | {WANTED: self._tensor(wanted)} for wanted in (drawn.starts, drawn.ends))
        else:
            inputs, next_inputs = self.agent.inputs(first.obs), self.agent.inputs(next_obs)
        for_rewards = self.reward_steps(first)
        return ReplayBatch(for_rewards, inputs, first.actions, reward, discount, next_inputs, next_obs.get(MASK))

    def returns(self, raw: Tensor, fatal: Tensor, taken: Tensor) -> Tensor:
        """What each window pays. `raw` is [batch, step, reward], and the other two [batch, step]."""
        gamma = self.settings.gamma
        paid = self.rewards.mixer.pay(raw, fatal, self.rewards.discount_left(gamma)).sum(2) * taken
        return paid @ gamma ** torch.arange(paid.shape[1], device=self.device, dtype=torch.float32)

    def _raw_rewards(self, starts: np.ndarray, ends: np.ndarray, first: Steps[Tensor]) -> Tensor:
        """[batch, step, reward] columns, with those that depend on a model computed from the current one."""
        raw = self._tensor(self.replay.stored.rewards.take(starts, 0))
        if self.rescored:
            steps = first if starts.shape[1] == 1 else self.read_steps(starts.ravel(), ends.ravel())
            for column, name in enumerate(self.rewards.by_name):
                if name in self.rescored:
                    raw[..., column] = self.rewards.score_one(name, steps).view(starts.shape)
        return raw

    def read_steps(self, starts: np.ndarray, ends: np.ndarray) -> Steps[Tensor]:
        stored = self.replay.stored

        def read(column: Any) -> Any:
            return map_columns(lambda x: self._tensor(x.take(starts, 0)), column)

        columns = map(read, (stored.task_reward, stored.died, stored.states, stored.info))
        return Steps(self._observations(starts), read(stored.actions), self._observations(ends), *columns)

    def _observations(self, positions: np.ndarray) -> Tensors:
        return {name: x.to(self.device) for name, x in self.replay.observations(positions).items()}

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        return super().get_state(components) | ({} if components else {"replay": self.replay.get_state()})

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.replay.set_state(state["replay"])
