"""The Learner that all our algorithms share. One call takes a fragment and makes many updates."""

import math
from collections import defaultdict
from typing import Any, ClassVar

import numpy as np
import torch
import torch.distributed as dist
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from rl_service.algorithms.optimizer import FlatAdam
from rl_service.networks.inputs import Tensors
from rl_service.networks.moments import num_learners
from rl_service.networks.recording import Recorded
from rl_service.ray_internals import WithoutDDP
from rl_service.rewards.registry import BUILT_IN
from rl_service.rewards.reward_set import Columns
from rl_service.rollout.columns import flat_tensors, map_columns
from rl_service.rollout.runner import prepare_process
from rl_service.seeding import derive_seed

_STEP_COLUMNS = ("obs", "actions", "next_obs", "task_reward", "died", "states")


class ArrayLearner(WithoutDDP, TorchLearner):
    needs_whole_fragments: ClassVar[bool] = False

    def build(self) -> None:
        config = self.config
        self.settings = config.settings
        self.rank = dist.get_rank() if num_learners() > 1 else 0
        cpus = config.num_cpus_per_learner if config.num_learners else config.num_cpus_for_main_process
        # One seed for all Learners, so that they start from the same weights.
        prepare_process(config.files, derive_seed(config.trial_seed, "weights"), cpus)
        super().build()
        torch.manual_seed(derive_seed(config.trial_seed, "losses", self.rank))
        self.random = np.random.default_rng(derive_seed(config.trial_seed, "batches", self.rank))
        self.updates = 0
        self.logged: dict[str, list[Tensor]] = defaultdict(list)
        # A recording would miss what the Python of a user's loss does, and the exchange between Learners.
        is_ours = all(self.rewards.references[name] in BUILT_IN for name in self.rewards.trained)
        self._descend = Recorded(self.descend) if is_ours and num_learners() == 1 else self.descend

    def configure_optimizers(self) -> None:
        self.agent = self.module[DEFAULT_MODULE_ID]
        self.rewards = self.agent.rewards
        of_rewards = {
            f"rewards/{name}": FlatAdam(reward.parameters(), reward.settings.lr)
            for name, reward in self.rewards.trained.items()
        }
        self.optimizers = self.make_optimizers() | of_rewards
        self._trained = [parameter for adam in self.optimizers.values() for parameter in adam.parameters]

    def make_optimizers(self) -> dict[str, FlatAdam]:
        parameters = [p for name, p in self.agent.named_parameters() if not name.startswith("rewards.")]
        return {"policy": FlatAdam(parameters, self.settings.lr, self.settings.grad_clip)}

    def update(self, *, training_data: Any, env_steps: int, return_state: bool = False, **kwargs: Any) -> Columns:
        fragment = training_data.batch
        if self.config.num_learners:
            # Arrays from Ray's object store are read-only.
            fragment = map_columns(np.array, fragment)
        for optimizer in self.optimizers.values():
            optimizer.follow_schedule(env_steps)
        steps = flat_tensors(fragment, self.device)
        self.rewards.mixer.update(fragment["rewards"])
        self.rewards.update_statistics(steps)
        self.learn(fragment, steps, env_steps)
        # Last, so that an on-policy loss sees its batch exactly as the acting policy did.
        self.agent.inputs.update(steps["obs"])
        result = {"metrics": self._take_metrics(), "updates": self.updates}
        return result | ({"state": self.runner_state()} if return_state else {})

    def learn(self, fragment: Columns, steps: Columns, env_steps: int) -> None:
        """`steps` is the fragment as flat tensors. `env_steps` includes it."""
        raise NotImplementedError

    def train_on(self, batch: Columns) -> None:
        """One gradient update of the agent and, on `batch["steps"]`, of the reward models."""
        for name, value in self._descend(batch).items():
            self.logged[name].append(value)
        self.updates += 1

    def agent_loss(self, batch: Columns) -> Tensor | None:
        outputs = self.agent.forward_train(batch)
        return self.compute_loss_for_module(
            module_id=DEFAULT_MODULE_ID, config=self.config, batch=batch, fwd_out=outputs
        )

    def descend(self, batch: Columns) -> Tensors:
        """Returns what was logged. It is recorded, so it must change nothing but tensors."""
        earlier, self.logged = self.logged, defaultdict(list)
        losses = [] if (loss := self.agent_loss(batch)) is None else [loss]
        for name, reward_loss in (self.rewards.losses(batch["steps"]) if "steps" in batch else {}).items():
            losses.append(self.log(f"loss/{name}", reward_loss))
        gradients = torch.autograd.grad(losses, self._trained, materialize_grads=True)
        for optimizer in self.optimizers.values():
            count = len(optimizer.parameters)
            optimizer.step(gradients[:count])
            gradients = gradients[count:]
        logged, self.logged = self.logged, earlier
        return {name: value for name, [value] in logged.items()}

    def reward_steps(self, steps: Columns) -> Columns:
        """What to add to a batch so that reward models are trained with it."""
        return {"steps": {name: steps[name] for name in _STEP_COLUMNS}} if self.rewards.trained else {}

    def log(self, name: str, value: Tensor) -> Tensor:
        """Values are averaged once per call of `update`, so that no update waits for its device."""
        self.logged[name].append(value.detach())
        return value

    def _take_metrics(self) -> dict[str, float]:
        metrics = {name: torch.stack(values).mean().item() for name, values in self.logged.items()}
        self.logged.clear()
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise FloatingPointError(
                    f"{name} became {value} by update {self.updates}: "
                    "the env gave a NaN or an infinity, or training diverged"
                )
        return metrics

    def runner_state(self) -> dict[str, Any]:
        return {COMPONENT_RL_MODULE: {DEFAULT_MODULE_ID: self.agent.get_state(inference_only=True)}}

    def weights(self) -> Tensors:
        return _copies(self.agent.state_dict())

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
