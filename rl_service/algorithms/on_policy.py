"""What PPO and TRPO share: an actor and a critic, GAE, and epochs of minibatches."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_service.algorithms.learner import ArrayLearner
from rl_service.algorithms.module import AgentModule
from rl_service.networks.distributions import distribution_for
from rl_service.networks.encoder import Encoder
from rl_service.networks.inputs import Tensors
from rl_service.networks.perceptron import Perceptron
from rl_service.rewards.reward_set import Columns
from rl_service.rollout.columns import map_columns, split_rows

# Small enough that a layer's activations stay in the processor's cache.
_ROWS_AT_ONCE = 512


def generalized_advantages(errors: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """A_t = delta_t + decay_t A_{t+1}, along the first axis. The decay is 0 where an episode ends."""
    advantages = errors.copy()
    for t in reversed(range(len(errors) - 1)):
        advantages[t] += decay[t] * advantages[t + 1]
    return advantages


class ActorCritic(AgentModule):
    """Actor and critic share their convolutions, if any, and nothing else."""

    training_only = critic_keys = ("critic",)

    def build_networks(self) -> None:
        settings = self.settings
        self.encoder = Encoder(self.inputs)
        sizes = [self.encoder.width, *settings.hiddens]
        self.actor = Perceptron([*sizes, self.actions.width], settings.activation, output_gain=0.01)
        num_heads = 1 if settings.intrinsic_gamma is None else 2
        self.critic = Perceptron([*sizes, num_heads], settings.activation, output_gain=1.0)
        self.distribution = distribution_for(self.actions, settings.initial_log_std)

    def act(self, obs: Tensors, noise: Tensor | None) -> Tensor:
        return self.distribution.sample(self.actor(self.encoder(self.inputs(obs))), noise)

    def _forward_train(self, batch: Columns, **kwargs: Any) -> Columns:
        features = self.encoder(batch["inputs"])
        return {"policy": self.distribution.parameters_of(self.actor(features)), "values": self.critic(features)}


class OnPolicyLearner(ArrayLearner):
    needs_whole_fragments = True

    def learn(self, fragment: Columns, steps: Columns, env_steps: int) -> None:
        self.run_epochs(self.prepare_batch(fragment, steps))

    @torch.no_grad()
    def prepare_batch(self, fragment: Columns, steps: Columns) -> Columns:
        agent = self.agent
        inputs = agent.inputs(steps["obs"])
        features = self._encode(inputs)
        policy = agent.distribution.parameters_of(agent.actor(features))
        values = agent.critic(features)
        advantages = self._advantages(fragment, steps, values)
        self.log("loss/entropy", agent.distribution.entropy(policy))
        total = advantages.sum(1)
        if self.settings.normalize_advantages:
            total = (total - total.mean()) / (total.std(correction=0) + 1e-8)
        return {
            "inputs": inputs,
            "actions": steps["actions"],
            "log_probability": agent.distribution.log_probability(policy, steps["actions"]),
            "advantages": total,
            "returns": advantages + values,
        } | self.reward_steps(steps)

    def run_epochs(self, batch: Columns) -> None:
        rows = len(batch["returns"])
        count = max(1, round(rows * self.config.num_shards / self.settings.minibatch_size))
        size = max(1, rows // count)
        for _ in range(self.settings.num_epochs):
            order = torch.from_numpy(self.random.permutation(rows)[: count * size]).to(self.device)
            for minibatch in split_rows(map_columns(lambda x, i=order: x.index_select(0, i), batch), size):  # type: ignore[misc]
                self.train_on(minibatch)

    def _encode(self, inputs: Tensors) -> Tensor:
        return torch.cat([self.agent.encoder(piece) for piece in split_rows(inputs, _ROWS_AT_ONCE)])

    def _advantages(self, fragment: Columns, steps: Columns, values: Tensor) -> Tensor:
        """[rows, value head]. Time limits bootstrap; terminal states pay what rewards charge after death."""
        settings, mixer = self.settings, self.rewards.mixer
        length, num_envs = fragment["ended"].shape
        gammas, heads = [settings.gamma], [[1.0]] * len(self.rewards.by_name)
        if settings.intrinsic_gamma is not None:
            gammas.append(settings.intrinsic_gamma)
            heads = [[1.0, 0.0] if name == "task" else [0.0, 1.0] for name in self.rewards.by_name]
        gamma, to_heads = values.new_tensor(gammas), values.new_tensor(heads)

        # The next row holds the next state, except after an episode's last step and the fragment's.
        next_values = values.roll(-num_envs, 0)
        cut = steps["ended"].clone()
        cut[-num_envs:] = True
        next_obs = {name: x[cut] for name, x in steps["next_obs"].items()}
        next_values[cut] = self.agent.critic(self._encode(self.agent.inputs(next_obs)))
        horizons = values.new_tensor([self.rewards.endless_horizon(g) for g in gammas])
        terminated = steps["terminated"]
        next_values[terminated] = mixer.after_death(steps["rewards"][terminated]) @ to_heads * horizons

        errors = mixer(steps["rewards"]) @ to_heads + gamma * next_values - values
        decay = ~fragment["ended"][..., None] * np.array(gammas, np.float32) * settings.lambda_
        advantages = generalized_advantages(errors.cpu().numpy().reshape(length, num_envs, -1), decay)
        return torch.from_numpy(advantages).flatten(0, 1).to(self.device)
