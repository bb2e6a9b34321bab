"""The `algorithm` section of a spec: one class for each name. Imports neither Ray nor torch."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

import gymnasium as gym
from pydantic import Field, model_validator

from rl_service.algorithms.resources import Resources
from rl_service.envs.spaces import Spaces
from rl_service.errors import SettingError
from rl_service.settings import Count, NonNegative, Number, Positive, Schedule, Settings, Share, Whole, schedule_of

Discrete, MultiDiscrete, Box = gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.Box
Hiddens = Annotated[list[Annotated[Count, Field(le=16_384)]], Field(max_length=32)]
LearningRate = Annotated[Schedule, schedule_of(NonNegative)]
Horizon = Annotated[Count, Field(le=10_000)]
_UPDATES_PER_ROUND = 64


class AlgorithmSettings(Settings):
    config_class: ClassVar[str]
    """Its AlgorithmConfig, within this package."""
    action_spaces: ClassVar[tuple[type[gym.Space], ...]] = (Discrete, MultiDiscrete, Box)
    version: ClassVar[int] = 1
    """Raise this when a change alters results, so that older trials are not taken for new ones."""

    has_policy: ClassVar[bool] = True
    """Whether there is one policy, to evaluate, film and export."""

    name: str

    def fragment_length(self, num_envs: int) -> int:
        """The steps that each env takes between two calls of the Learners."""
        return max(1, min(128, 4096 // num_envs))

    def smoke_overrides(self, num_envs: int) -> tuple[dict[str, Any], int]:
        """The settings and the env steps with which a few updates are reached quickly."""
        return {}, 16 * num_envs

    def check(self, spaces: Spaces, resources: Resources) -> None:
        actions = spaces.actions
        if not isinstance(actions, self.action_spaces):
            handled = " or ".join(space.__name__ for space in self.action_spaces)
            advice = " Try ppo." if isinstance(actions, AlgorithmSettings.action_spaces) else ""
            kind = "continuous (Box)" if isinstance(actions, Box) else type(actions).__name__
            raise SettingError("name", f"{self.name} needs {handled} actions, and the env's are {kind}.{advice}")
        if isinstance(actions, Box) and actions.dtype.kind != "f":  # type: ignore[union-attr]
            raise SettingError("name", "a Box of whole-number actions must be declared as MultiDiscrete")


class ControlSettings(AlgorithmSettings):
    """`random` acts uniformly. `noop` takes the env's `noop_action`, else the first action, or all zeros."""

    config_class = "controls:ControlConfig"


class NetworkSettings(AlgorithmSettings):
    lr: LearningRate = 3e-4
    """Adam's learning rate: a number, or a schedule of [env steps, value] points."""
    gamma: Share = 0.99
    """The discount."""
    hiddens: Hiddens = [256, 256]  # noqa: RUF012
    """The widths of the dense layers. Images pass through convolutions first."""
    activation: Literal["relu", "tanh"] = "relu"
    """Between dense layers."""
    grad_clip: NonNegative = 10.0
    """The greatest norm of the gradient. 0 leaves it unbounded."""
    normalize_observations: bool = False
    """Standardises vector inputs by their running mean and deviation."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """`bfloat16` speeds up large layers and convolutions on processors that have it."""


class OnPolicySettings(NetworkSettings):
    hiddens: Hiddens = [64, 64]  # noqa: RUF012
    activation: Literal["relu", "tanh"] = "tanh"
    grad_clip: NonNegative = 0.5
    normalize_observations: bool = True
    train_batch_size: Count = 2048
    """Env steps per iteration, rounded up to a multiple of the number of envs."""
    minibatch_size: Count = 256
    """Rows per update. Each epoch is cut into equal minibatches of about this size."""
    num_epochs: Count = 10
    """Passes over each batch."""
    lambda_: Share = 0.95
    """GAE's lambda. `lambda` names it too."""
    normalize_advantages: bool = True
    """Standardises them in each batch. Without it, a batch with a rare reward counts for more than one without."""
    initial_log_std: Number = 0.0
    """For continuous actions, on a scale where the env's bounds are -1 and 1."""
    intrinsic_gamma: Share | None = None
    """If given, rewards other than `task` get a value head of their own, with this discount."""

    def fragment_length(self, num_envs: int) -> int:
        return math.ceil(self.train_batch_size / num_envs)

    def smoke_overrides(self, num_envs: int) -> tuple[dict[str, Any], int]:
        size = min(self.train_batch_size, 256)
        overrides = {"train_batch_size": size, "minibatch_size": min(self.minibatch_size, size)}
        return overrides | {"num_epochs": min(self.num_epochs, 2)}, 2 * size

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        if self.minibatch_size > self.train_batch_size and "minibatch_size" in self.model_fields_set:
            raise SettingError("minibatch_size", f"cannot exceed train_batch_size, {self.train_batch_size}")
        if not isinstance(spaces.actions, Box):
            self.refuse_unused(["initial_log_std"], "on discrete actions")


class PPOSettings(OnPolicySettings):
    config_class = "ppo:PPOConfig"

    clip_param: Positive = 0.2
    """How far the ratio of new to old probabilities may move from 1."""
    entropy_coeff: NonNegative = 0.0
    """The weight of the entropy bonus."""
    vf_loss_coeff: Positive = 0.5
    """The weight of the value loss."""


class TRPOSettings(OnPolicySettings):
    """`lr`, `grad_clip`, `minibatch_size` and `num_epochs` train the critic."""

    config_class = "trpo:TRPOConfig"

    lr: LearningRate = 1e-3
    grad_clip: NonNegative = 0.0
    max_kl: Positive = 0.01
    """The most that one step may move the policy, in mean KL divergence."""
    cg_iterations: Count = 10
    """Of conjugate gradient."""
    cg_damping: Positive = 0.1
    """Added to the diagonal of the Fisher matrix."""


class ReplaySettings(NetworkSettings):
    train_batch_size: Count = 64
    """Transitions per update, over all Learners."""
    updates_per_env_step: Annotated[Positive, Field(le=1000)] = 0.25
    """Holds whatever the number of envs and runners."""
    num_steps_sampled_before_learning_starts: Whole = 1000
    """Env steps before the first update."""
    replay_capacity: Count = 100_000
    """Observations kept, over all Learners."""
    n_step: Annotated[Count, Field(le=1000)] = 1
    """Rewards summed before bootstrapping."""
    rollout_fragment_length: Count | None = None
    """Steps per env between rounds of updates. By default, enough for about 64 updates."""
    tau: Annotated[Positive, Field(le=1)] = 0.005
    """How far the target network moves towards the online one at each of its updates."""
    target_network_update_freq: Whole = 0
    """Env steps between updates of the target network. At 0 it follows every gradient update."""

    def fragment_length(self, num_envs: int) -> int:
        automatic = min(256, math.ceil(_UPDATES_PER_ROUND / (self.updates_per_env_step * num_envs)))
        return self.rollout_fragment_length or automatic

    def smoke_overrides(self, num_envs: int) -> tuple[dict[str, Any], int]:
        start = (self.n_step + 4) * num_envs
        overrides = {"num_steps_sampled_before_learning_starts": start}
        steps = start + max(2 * num_envs, math.ceil(8 / self.updates_per_env_step))
        return overrides | {"replay_capacity": min(self.replay_capacity, max(steps, 10_000))}, steps

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        if self.train_batch_size % resources.num_shards:
            raise SettingError("train_batch_size", f"must be a multiple of num_learners, {resources.num_shards}")


class QSettings(ReplaySettings):
    action_spaces = (Discrete,)

    lr: LearningRate = 5e-4
    epsilon: Annotated[Schedule, schedule_of(Share)] = [(0, 1.0), (20_000, 0.05)]  # noqa: RUF012
    """The chance of a random action: a number, or a schedule of [env steps, value] points."""
    target_network: bool = True
    """Whether to bootstrap from a slowly moving copy of the network."""
    td_error_loss_fn: Literal["huber", "mse"] = "huber"
    """The loss on the TD error."""
    dueling: bool = False
    """Splits Q into a state value and advantages."""

    @model_validator(mode="after")
    def _check_target_network(self) -> Self:
        if not self.target_network:
            self.refuse_unused(["tau", "target_network_update_freq"], "without a target network")
        return self


class DQNSettings(QSettings):
    config_class = "dqn:DQNConfig"

    double_q: bool = True
    """The online network picks the next action, and the target network values it."""


class FHQSettings(QSettings):
    config_class = "fhq:FHQConfig"

    horizon: Horizon = 64
    """The longest horizon, on which the agent acts."""
    target_network: bool = False

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        refuse_long_windows(self.n_step, self.horizon, spaces)


def refuse_long_windows(n_step: int, horizon: int, spaces: Spaces) -> None:
    longest = min(horizon, spaces.max_episode_steps or horizon)
    if n_step > longest:
        raise SettingError("n_step", f"cannot exceed the horizon or the env's time limit, so at most {longest}")


class SACSettings(ReplaySettings):
    config_class = "sac:SACConfig"
    action_spaces = (Box,)

    train_batch_size: Count = 256
    updates_per_env_step: Annotated[Positive, Field(le=1000)] = 1.0
    grad_clip: NonNegative = 0.0
    initial_alpha: Positive = 1.0
    """The temperature, which weighs entropy against reward."""
    tune_alpha: bool = True
    """Whether the temperature moves so as to reach `target_entropy`, or stays fixed."""
    target_entropy: Number | None = None
    """By default, minus the number of action dimensions."""

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        if not self.tune_alpha:
            self.refuse_unused(["target_entropy"], "while tune_alpha is false")
        if isinstance(spaces.actions, Box) and not spaces.actions.is_bounded():
            raise SettingError("name", "sac squashes its actions, so it needs a Box with finite bounds")
