"""What PPO and TRPO share: an actor and a critic, GAE, and epochs of minibatches."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_service.algorithms.agent import NetworkAgent
from rl_service.algorithms.learner import ArrayLearner, Batch
from rl_service.algorithms.settings import OnPolicySettings
from rl_service.core.columns import map_columns, select, split_evenly, split_rows
from rl_service.core.entries import MASK
from rl_service.core.fragment import Fragment
from rl_service.networks.distributions import Parameters, distribution_for
from rl_service.networks.encoder import Encoder
from rl_service.networks.inputs import Tensors
from rl_service.networks.moments import RunningMoments
from rl_service.networks.perceptron import Perceptron
from rl_service.networks.recurrent import FIRST

# Small enough that a layer's activations stay in the processor's cache.
_ROWS_AT_ONCE = 512


@dataclass
class OnPolicyBatch(Batch):
    inputs: Tensors
    actions: Tensor
    log_prob: Tensor
    """Under the policy that acted."""
    advantages: Tensor
    returns: Tensor
    """[batch, value head], in the critic's units."""


class PolicyAndValues(NamedTuple):
    policy: Parameters
    values: Tensor


def generalized_advantages(errors: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """A_t = delta_t + decay_t A_{t+1}, along the first axis. The decay is 0 where an episode ends."""
    advantages = errors.copy()
    for t in reversed(range(len(errors) - 1)):
        advantages[t] += decay[t] * advantages[t + 1]
    return advantages


class ActorCritic(NetworkAgent[OnPolicySettings]):
    """Actor and critic share their encoder, and nothing else."""

    training_only = critic_keys = ("critic", "return_moments")
    keeps_log_prob = recordable = True

    def build_networks(self) -> None:
        settings = self.settings
        self.encoder = self.make_encoder()
        sizes = [self.encoder.width, *settings.hiddens]
        self.actor = Perceptron([*sizes, self.actions.width], settings.activation, output_gain=0.01)
        num_heads = 1 if settings.intrinsic_gamma is None else 2
        self.critic = Perceptron([*sizes, num_heads], settings.activation, output_gain=1.0)
        self.return_moments = RunningMoments(num_heads) if settings.normalize_values else None
        if (log_std := settings.initial_log_std) is None:
            log_std = settings.default_log_std(self.model_config["rewards"])
        self.distribution = distribution_for(self.actions, log_std)

    def head(self, features: Tensor) -> Tensor:
        return self.actor(features)

    def choose(self, outputs: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tensor:
        return self.distribution.sample(outputs, noise, mask)

    def log_probability(self, outputs: Tensor, actions: Tensor, mask: Tensor | None) -> Tensor:
        return self.distribution.log_probability(self.distribution.parameters_of(outputs, mask), actions)

    def policy(self, features: Tensor, inputs: Tensors) -> Parameters:
        return self.distribution.parameters_of(self.actor(features), inputs.get(MASK))

    def values(self, features: Tensor) -> Tensor:
        """[batch, value head], in the reward's units. Until a return has given those, the values are 0."""
        predicted: Tensor = self.critic(features)
        if moments := self.return_moments:
            return (predicted * moments.std + moments.mean) * (moments.count > 0)
        return predicted

    def critic_targets(self, returns: Tensor) -> Tensor:
        """Takes in a new batch's returns. Large ones would saturate the critic, and small ones be lost in its noise."""
        if moments := self.return_moments:
            moments.update(returns)
            return (returns - moments.mean) / moments.std
        return returns

    def _forward_train(self, batch: OnPolicyBatch, **kwargs: Any) -> PolicyAndValues:
        features = self.encoder(batch.inputs)
        return PolicyAndValues(self.policy(features, batch.inputs), self.critic(features))


class OnPolicyLearner[S: OnPolicySettings](ArrayLearner[S, ActorCritic, OnPolicyBatch]):
    Settings: ClassVar[type[OnPolicySettings]] = OnPolicySettings
    Agent = ActorCritic
    needs_whole_fragments = True

    def learn(self, fragment: Fragment[np.ndarray], steps: Fragment[Tensor], env_steps: int) -> None:
        self.run_epochs(self.prepare_batch(fragment, steps), fragment)

    @torch.no_grad()
    def prepare_batch(self, fragment: Fragment[np.ndarray], steps: Fragment[Tensor]) -> OnPolicyBatch:
        agent = self.agent
        inputs = agent.inputs(steps.obs)
        features = self._encode(inputs)
        values = agent.values(features)
        advantages = self._advantages(fragment, steps, values)
        some = slice(None, None, len(features) // _ROWS_AT_ONCE | 1)
        self.log("loss/entropy", agent.distribution.entropy(agent.policy(features[some], select(inputs, some))))
        total = advantages.sum(1)
        if self.settings.normalize_advantages:
            total = (total - total.mean()) / (total.std(correction=0) + 1e-8)
        assert steps.log_prob is not None
        for_rewards = self.reward_steps(steps.steps())
        targets = agent.critic_targets(advantages + values)
        return OnPolicyBatch(for_rewards, inputs, steps.actions, steps.log_prob, total, targets)

    def run_epochs(self, batch: OnPolicyBatch, fragment: Fragment[np.ndarray]) -> None:
        for _ in range(self.settings.num_epochs):
            for minibatch in self.minibatches(batch, fragment):
                self.train_on(minibatch)

    def minibatches(self, batch: OnPolicyBatch, fragment: Fragment[np.ndarray]) -> list[OnPolicyBatch]:
        """One epoch. It shuffles sequences, which for a feed-forward policy are single steps."""
        time, num_envs = fragment.ended.shape
        length = min(time, self.settings.sequence_length)
        sequences = np.arange(time * num_envs).reshape(-1, length, num_envs).transpose(0, 2, 1).reshape(-1, length)
        wanted = round(sequences.size * self.resources.num_shards / self.settings.minibatch_size)
        count = min(max(1, wanted), len(sequences))
        rows = sequences[self.random.permutation(len(sequences))[: len(sequences) // count * count]]
        order = torch.from_numpy(rows.ravel()).to(self.device)
        shuffled = batch.map(lambda x: x.index_select(0, order))
        if self.settings.recurrent:
            shuffled.inputs[FIRST] = torch.from_numpy(fragment.episode_step.ravel()[rows] == 0).to(self.device)
            # Reward models take single steps, in random order.
            shuffled.steps = select(shuffled.steps, self.random.permutation(len(order)))
        return split_evenly(shuffled, count)

    def _encode(self, inputs: Tensors) -> Tensor:
        if isinstance(self.agent.encoder, Encoder) and not self.agent.inputs.images:
            return inputs["vector"]
        return torch.cat([self.agent.encoder(piece) for piece in split_rows(inputs, _ROWS_AT_ONCE)])

    def _advantages(self, fragment: Fragment[np.ndarray], steps: Fragment[Tensor], values: Tensor) -> Tensor:
        """[rows, value head]. Time limits bootstrap, and terminal states do not."""
        settings, names = self.settings, self.rewards.by_name
        length, num_envs = fragment.ended.shape
        gammas, heads = [settings.gamma], [0] * len(names)
        if settings.intrinsic_gamma is not None:
            gammas, heads = [settings.gamma, settings.intrinsic_gamma], [int(name != "task") for name in names]
        # The next row holds the next state, except after an episode's last step and the fragment's.
        next_values = values.roll(-num_envs, 0)
        cut = steps.ended.clone()
        cut[-num_envs:] = True
        next_obs = map_columns(lambda x: x[cut], steps.next_obs)
        next_values[cut] = self.agent.values(self._encode(self.agent.inputs(next_obs)))
        next_values[steps.terminated] = 0
        left = values.new_tensor([self.rewards.discount_left(gammas[head]) for head in heads])
        paid = self.rewards.mixer.pay(steps.rewards, steps.terminated & steps.died, left)
        errors = (
            paid @ torch.eye(len(gammas), device=self.device)[heads] + values.new_tensor(gammas) * next_values - values
        )
        decay = ~fragment.ended[..., None] * np.array(gammas, np.float32) * settings.lambda_
        advantages = generalized_advantages(errors.cpu().numpy().reshape(length, num_envs, -1), decay)
        return torch.from_numpy(advantages).flatten(0, 1).to(self.device)
