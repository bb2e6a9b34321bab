"""The contract for learning: one call takes a fragment and makes many updates."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, ClassVar, TypedDict

import numpy as np
import torch
import torch.distributed as dist
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from rl_service.algorithms.resources import Resources
from rl_service.algorithms.settings import AlgorithmSettings
from rl_service.core.columns import Columns
from rl_service.core.fragment import Fragment, Steps
from rl_service.learning.optimizer import FlatAdam
from rl_service.networks.inputs import Tensors
from rl_service.networks.moments import num_learners
from rl_service.networks.recording import Recorded, may_record
from rl_service.ray_internals import WithoutDDP
from rl_service.rollout.agent import Agent
from rl_service.rollout.process import prepare_process
from rl_service.seeding import derive_seed

type RunnerState = dict[str, dict[str, dict[str, np.ndarray]]]


@dataclass
class Batch(Columns):
    """What one update is made from. Each family of algorithms adds its own columns."""

    steps: Steps[Tensor] | None
    """For the reward models, if any is trained."""


class Learned(TypedDict):
    metrics: dict[str, float]
    updates: int
    state: RunnerState


class ArrayLearner[S: AlgorithmSettings, A: Agent[Any], B: Batch](WithoutDDP, TorchLearner):
    """An algorithm is a subclass, with its `Settings`, its `Agent` and its `compute_loss_for_module`."""

    Settings: ClassVar[type[AlgorithmSettings]]
    Agent: ClassVar[type[Agent[Any]]]
    needs_whole_fragments: ClassVar[bool] = False

    def build(self) -> None:
        config = self.config
        self.resources: Resources = config.trial_resources
        self.rank = dist.get_rank() if num_learners() > 1 else 0
        cpus = config.num_cpus_per_learner if config.num_learners else config.num_cpus_for_main_process
        # One seed for all Learners, so that they start from the same weights.
        prepare_process(config.files.value, derive_seed(config.trial_seed, "weights"), cpus)
        super().build()
        torch.manual_seed(derive_seed(config.trial_seed, "losses", self.rank))
        self.random = np.random.default_rng(derive_seed(config.trial_seed, "batches", self.rank))
        self.updates = 0
        self._latest: Tensors = {}
        self._logged: dict[str, list[Tensor]] = defaultdict(list)
        # A recording would miss what a user's Python does, and the exchange between Learners.
        records = may_record(config.learner_class) and self.agent.may_record and self.rewards.may_record
        self._descend: Callable[[B], Tensors] = self.descend
        if records and num_learners() == 1:
            self._descend = Recorded(self.descend)

    def configure_optimizers(self) -> None:
        self.agent: A = self.module[DEFAULT_MODULE_ID]
        self.settings: S = self.agent.settings
        self.rewards = self.agent.rewards
        of_rewards = {
            f"rewards/{name}": FlatAdam(reward.parameters(), reward.settings.lr)
            for name, reward in self.rewards.trained.items()
        }
        self.optimizers = self.make_optimizers() | of_rewards
        self._trained = [parameter for adam in self.optimizers.values() for parameter in adam.parameters]

    def make_optimizers(self) -> dict[str, FlatAdam]:
        settings: Any = self.settings
        parameters = [p for name, p in self.agent.named_parameters() if not name.startswith("rewards.")]
        return {"policy": FlatAdam(parameters, settings.lr, settings.grad_clip)} if parameters else {}

    def update(self, *, training_data: Any, env_steps: int, return_state: bool = False, **kwargs: Any) -> Learned:
        fragment: Fragment[np.ndarray] = training_data.batch
        if self.config.num_learners:
            # Arrays from Ray's object store are read-only.
            fragment = fragment.map(np.array)
        for optimizer in self.optimizers.values():
            optimizer.follow_schedule(env_steps)
        steps = fragment.flat(self.device)
        self.rewards.mixer.follow_schedules(env_steps)
        self.rewards.mixer.update(fragment.rewards)
        self._log_shares(steps.rewards)
        self.rewards.update_statistics(steps)
        self.learn(fragment, steps, env_steps)
        # Last, so that an on-policy loss sees its batch exactly as the acting policy did.
        self.agent.update_statistics(steps.obs)
        state = self.runner_state() if return_state else {}
        return {"metrics": self._take_metrics(), "updates": self.updates, "state": state}

    def learn(self, fragment: Fragment[np.ndarray], steps: Fragment[Tensor], env_steps: int) -> None:
        """`steps` is the fragment as flat tensors. `env_steps` includes it."""
        raise NotImplementedError

    def train_on(self, batch: B) -> None:
        """One gradient update of the agent and of the reward models."""
        self._keep(self._take_latest())
        self._keep(self._descend(batch))
        self.updates += 1

    def agent_losses(self, batch: B) -> Sequence[Tensor]:
        outputs = self.agent.forward_train(batch)
        return [
            self.compute_loss_for_module(module_id=DEFAULT_MODULE_ID, config=self.config, batch=batch, fwd_out=outputs)
        ]

    def descend(self, batch: B) -> Tensors:
        """Returns what was logged. It may be recorded, so it must change nothing but tensors."""
        self.agent.set_training(True)
        losses = [*self.agent_losses(batch)]
        self.agent.set_training(False)
        for name, loss in (self.rewards.losses(batch.steps) if batch.steps else {}).items():
            losses.append(self.log(f"loss/{name}", loss))
        gradients = torch.autograd.grad(losses, self._trained, materialize_grads=True)
        for optimizer in self.optimizers.values():
            count = len(optimizer.parameters)
            optimizer.step(gradients[:count])
            gradients = gradients[count:]
        return self._take_latest()

    def reward_steps(self, steps: Steps[Tensor]) -> Steps[Tensor] | None:
        return steps if self.rewards.trained else None

    def log(self, name: str, value: Tensor) -> Tensor:
        """Values are averaged once per call of `update`, so that no update waits for its device."""
        self._latest[name] = value.detach()
        return value

    def _log_shares(self, raw: Tensor) -> None:
        """Of all that the agent is paid, gains and losses alike."""
        paid = [bool(reward.settings.weight) for reward in self.rewards.by_name.values()]
        if sum(paid) > 1:
            amounts = self.rewards.mixer(raw).abs().sum(0)
            shares = zip(self.rewards.by_name, amounts / amounts.sum().clamp(min=1e-30), strict=True)
            self._keep({f"share/{name}": share for name, share in compress(shares, paid)})

    def _take_latest(self) -> Tensors:
        latest, self._latest = self._latest, {}
        return latest

    def _keep(self, values: Tensors) -> None:
        for name, value in values.items():
            self._logged[name].append(value)

    def _take_metrics(self) -> dict[str, float]:
        self._keep(self._take_latest())
        metrics = {name: torch.stack(values).mean().item() for name, values in self._logged.items()}
        self._logged.clear()
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise FloatingPointError(
                    f"{name} became {value} by update {self.updates}: "
                    "the env gave a NaN or an infinity, or training diverged"
                )
        return metrics | {"perf/bfloat16": float(self.agent.in_bfloat16)}

    def runner_state(self) -> RunnerState:
        return {COMPONENT_RL_MODULE: {DEFAULT_MODULE_ID: self.agent.get_state(inference_only=True)}}

    def weights(self) -> Tensors:
        return _copies(self.agent.state_dict())

    def get_checkpointable_components(self) -> list[Any]:
        """The state is saved in one piece."""
        return []

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        if components:
            return self.runner_state()
        return {
            "weights": self.weights(),
            "optimizers": {name: _copies(optimizer.state) for name, optimizer in self.optimizers.items()},
            "discounted_sums": torch.tensor(self.rewards.mixer.discounted_sums, dtype=torch.float64),
            "updates": self.updates,
            "numpy_generator": self.random.bit_generator.state,
            "torch_generator": torch.get_rng_state(),
        } | ({"cuda_generator": torch.cuda.get_rng_state(self.device)} if self.device.type == "cuda" else {})

    def set_state(self, state: dict[str, Any]) -> None:
        self.agent.load_state_dict(state["weights"])
        for name, optimizer in self.optimizers.items():
            for key, tensor in optimizer.state.items():
                tensor.copy_(state["optimizers"][name][key])
        self.rewards.mixer.discounted_sums = state["discounted_sums"].numpy()
        self.updates = state["updates"]
        self.random.bit_generator.state = state["numpy_generator"]
        torch.set_rng_state(state["torch_generator"])
        if self.device.type == "cuda" and "cuda_generator" in state:
            torch.cuda.set_rng_state(state["cuda_generator"], self.device)


def _copies(tensors: Tensors) -> Tensors:
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
