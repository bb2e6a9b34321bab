"""Plug-ins for test_own_parts.py: encoders, an algorithm, and rewards that keep state."""

from collections import Counter, defaultdict

import torch
from torch import nn

from rl_service.algorithms.on_policy import OnPolicyLearner
from rl_service.algorithms.ppo import PPO
from rl_service.algorithms.settings import OnPolicySettings
from rl_service.networks import CustomEncoder, Perceptron
from rl_service.rewards import Reward

SEEN = []


class ThroughNumpy(CustomEncoder):
    def forward(self, obs):
        return torch.tensor([[2 * x - 1 for x in row] for row in obs["obs"].numpy().tolist()])


class Layers(CustomEncoder):
    def setup(self):
        self.layers = nn.Sequential(nn.BatchNorm1d(2), Perceptron([2, 16, 16]), nn.Dropout(0.05))

    def forward(self, obs):
        return self.layers(obs["obs"])


class Flat(CustomEncoder):
    def forward(self, obs):
        return obs["obs"].sum(1)


class A2C(OnPolicyLearner):
    class Settings(OnPolicySettings):
        num_epochs: int = 1
        vf_loss_coeff: float = 0.5

    def compute_loss_for_module(self, *, batch, fwd_out, **kwargs):
        log_prob = self.agent.distribution.log_probability(fwd_out.policy, batch.actions)
        value_loss = self.log("loss/value", (fwd_out.values - batch.returns).square().mean())
        return self.settings.vf_loss_coeff * value_loss - (log_prob * batch.advantages).mean()


class CountingPPO(PPO):
    calls = 0

    def compute_loss_for_module(self, **kwargs):
        self.calls += 1
        return super().compute_loss_for_module(**kwargs)


class FirstVisit(Reward):
    """Pays 1 for a step number that has not been reached before."""

    most = {"step": 0}

    def setup(self):
        self.visits, self.by_action = Counter(), defaultdict(lambda: 0)

    def forward(self, batch):
        return torch.tensor([float(step not in self.visits) for step in batch.next_obs["obs"][:, 1].tolist()])

    def update_statistics(self, batch):
        self.visits.update(batch.next_obs["obs"][:, 1].tolist())
        self.most["step"] = max(self.visits)
        for action in batch.actions.tolist():
            self.by_action[action] += 1


class CountsWhileScoring(FirstVisit):
    def forward(self, batch):
        self.visits.update(batch.next_obs["obs"][:, 1].tolist())
        return super().forward(batch)


class CountsInItsFile(FirstVisit):
    def update_statistics(self, batch):
        SEEN.append(len(batch.died))


class ReadsWhatIsNotThere(FirstVisit):
    info_keys = ["dead"]
