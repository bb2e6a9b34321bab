"""Trust region policy optimisation (Schulman et al., 2015): one natural-gradient step for each batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from rl_service.algorithms.on_policy import ActorCritic, OnPolicyBatch, OnPolicyLearner, PolicyAndValues
from rl_service.algorithms.settings import TRPOSettings
from rl_service.core.fragment import Fragment
from rl_service.learning.optimizer import FlatAdam, flatten_parameters
from rl_service.networks.distributions import Parameters
from rl_service.networks.inputs import Tensors
from rl_service.networks.moments import mean_across_learners
from rl_service.networks.perceptron import differentiable_twice

_BACKTRACKING_RATIO, _MAX_BACKTRACKS = 0.8, 10


def conjugate_gradient(multiply: Callable[[Tensor], Tensor], b: Tensor, iterations: int) -> Tensor:
    """Approximately solves A x = b, for a positive definite A that is known only by its products."""
    x, residual, direction = torch.zeros_like(b), b, b
    size = residual.dot(residual)
    for _ in range(iterations):
        if size < 1e-12:
            break
        product = multiply(direction)
        step = size / direction.dot(product)
        x, residual = x + step * direction, residual - step * product
        size, previous = residual.dot(residual), size
        direction = residual + size / previous * direction
    return x


class TRPOAgent(ActorCritic):
    recordable = True

    def _forward_train(self, batch: OnPolicyBatch, **kwargs: Any) -> PolicyAndValues:
        """The critic's updates must not move the policy, so they leave the shared encoder alone."""
        with torch.no_grad():
            features = self.encoder(batch.inputs)
        return PolicyAndValues((), self.critic(features))


class TRPO(OnPolicyLearner[TRPOSettings]):
    Settings, Agent = TRPOSettings, TRPOAgent
    recordable = True

    def make_optimizers(self) -> dict[str, FlatAdam]:
        parts = (self.agent.encoder, self.agent.actor, self.agent.distribution)
        self.policy = [p for part in parts for p in part.parameters() if p.requires_grad]
        self.policy_weights = flatten_parameters(self.policy)
        return {"critic": FlatAdam(self.agent.critic.parameters(), self.settings.lr, self.settings.grad_clip)}

    def learn(self, fragment: Fragment[np.ndarray], steps: Fragment[Tensor], env_steps: int) -> None:
        batch = self.prepare_batch(fragment, steps)
        self.improve_policy(batch)
        self.run_epochs(batch, fragment)

    def compute_loss_for_module(self, *, batch: OnPolicyBatch, fwd_out: PolicyAndValues, **kwargs: Any) -> Tensor:
        return self.log("loss/value", mse_loss(fwd_out.values, batch.returns))

    def policy_on(self, inputs: Tensors) -> Parameters:
        return self.agent.policy(self.agent.encoder(inputs), inputs)

    def improve_policy(self, batch: OnPolicyBatch) -> None:
        settings, distribution = self.settings, self.agent.distribution
        current = self.policy_on(batch.inputs)
        old = tuple(parameter.detach().clone() for parameter in current)
        objective = self._objective(current, batch)
        gradient = mean_across_learners(self._gradient(objective))
        fisher_product = self.fisher_product(batch.inputs, current)
        direction = conjugate_gradient(fisher_product, gradient, settings.cg_iterations)
        step = direction * (2 * settings.max_kl / direction.dot(fisher_product(direction)).clamp(min=1e-20)).sqrt()

        with torch.no_grad():
            start, before = self.policy_weights.clone(), mean_across_learners(objective.clone())
            for backtracks in range(_MAX_BACKTRACKS):
                torch.add(start, step, alpha=_BACKTRACKING_RATIO**backtracks, out=self.policy_weights)
                new = self.policy_on(batch.inputs)
                after, kl = mean_across_learners(torch.stack([self._objective(new, batch), distribution.kl(old, new)]))
                if kl <= settings.max_kl and after > before:
                    break
            else:
                self.policy_weights.copy_(start)
                after, kl = before, torch.zeros_like(before)
        self.log("loss/policy", -after)
        self.log("trpo/kl", kl)

    def _objective(self, policy: Parameters, batch: OnPolicyBatch) -> Tensor:
        ratio = (self.agent.distribution.log_probability(policy, batch.actions) - batch.log_prob).exp()
        return (ratio * batch.advantages).mean()

    def fisher_product(self, inputs: Tensors, current: Parameters) -> Callable[[Tensor], Tensor]:
        """(J' M J + damping) v, where J is the Jacobian of the distribution's parameters, and M their Fisher matrix."""
        agent = self.agent
        diagonal = agent.distribution.fisher_diagonal(tuple(parameter.detach() for parameter in current))
        # J' u is linear in u, so the derivative of its product with v is J v.
        u = [torch.zeros_like(parameter, requires_grad=True) for parameter in current]
        with differentiable_twice(agent):
            pulled_back = self._gradient(self.policy_on(inputs), u, create_graph=True)

        def product(vector: Tensor) -> Tensor:
            pushed = torch.autograd.grad(pulled_back, u, vector, retain_graph=True)
            curvature = self._gradient(current, [m * x for m, x in zip(diagonal, pushed, strict=True)])
            return mean_across_learners(curvature) + self.settings.cg_damping * vector

        return product

    def _gradient(self, values: Any, slopes: Any = None, create_graph: bool = False) -> Tensor:
        gradients = torch.autograd.grad(values, self.policy, slopes, True, create_graph, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])
