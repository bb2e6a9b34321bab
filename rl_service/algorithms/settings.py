"""The `algorithm` section of a spec: one class for each name. Imports no Ray."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rl_service.algorithms.resources import Resources
from rl_service.envs.spaces import Spaces
from rl_service.errors import SettingError
from rl_service.networks.custom import resolve_encoder
from rl_service.settings import Count, NonNegative, Number, Positive, Schedule, Settings, Share, Whole, schedule_of

Hiddens = Annotated[list[Annotated[Count, Field(le=16_384)]], Field(max_length=32)]
LearningRate = Annotated[Schedule, schedule_of(NonNegative)]
Horizon = Annotated[Count, Field(le=10_000)]
_UPDATES_PER_ROUND = 64
_MOST_Q_VALUES = 10_000
_RECURRENT_BATCH_SIZE = _MINIBATCH_SIZE = 256


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


class AlgorithmSettings(Settings):
    takes_actions: ClassVar[tuple[Literal["discrete", "continuous"], ...]] = ("discrete", "continuous")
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

    def initialised_weights(self) -> tuple[str, ...]:
        """How the names end of those weights whose first values these settings give. `start_from` leaves them be."""
        return ()

    def revisions(self, rewards: dict[str, Any], is_warm: bool) -> list[str]:
        """Behaviour versions that only some settings are touched by. `is_warm` means that there is a `start_from`."""
        return (
            ["the initial noise that is set counts with start_from"] if is_warm and self.initialised_weights() else []
        )

    def check(self, spaces: Spaces, resources: Resources) -> None:
        layout = spaces.action_layout
        if layout.num_amounts and "continuous" not in self.takes_actions:
            raise SettingError(
                "name", f"{self.name} needs discrete actions, and the env has continuous (Box) ones. Try ppo."
            )
        if layout.sizes and "discrete" not in self.takes_actions:
            raise SettingError(
                "name", f"{self.name} needs continuous (Box) actions, and the env has discrete ones. Try ppo."
            )


class ControlSettings(AlgorithmSettings):
    """`random` acts uniformly. `noop` takes the env's `noop_action`, else the first action, or all zeros."""


class NetworkSettings(AlgorithmSettings):
    suits_bfloat16: ClassVar[bool] = True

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
    """Standardises vector inputs by their running mean and deviation. With `encoder`, the default is false."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of large layers and convolutions. `auto` is `bfloat16` on images of bytes alone, if the processor has it."""
    encoder: Annotated[dict[str, Any] | None, BeforeValidator(resolve_encoder)] = None
    """Your own network for reading observations: `file.py:Name`, or a mapping with that `name` and its settings."""
    recurrent: Annotated[Literal["gru", "lstm"] | None, BeforeValidator(_lower_case)] = None
    """Gives the policy a memory of its episode."""
    recurrent_size: Annotated[Count, Field(le=4096)] = 128
    """The width of that memory."""
    max_seq_len: Annotated[Count, Field(le=2048)] = 32
    """The memory is trained on sequences of this many steps. Make it longer than the gaps that it must bridge."""

    @model_validator(mode="before")
    @classmethod
    def _leave_inputs_to_a_users_encoder(cls, values: Any) -> Any:
        has_encoder = isinstance(values, dict) and values.get("encoder")
        return {"normalize_observations": False} | values if has_encoder else values

    @model_validator(mode="after")
    def _check_memory(self) -> Self:
        if not self.recurrent:
            names = [name for name in ("recurrent_size", "max_seq_len", "burn_in_len") if hasattr(self, name)]
            self.refuse_unused(names, "unless recurrent is gru or lstm")
        return self

    @property
    def sequence_length(self) -> int:
        return self.max_seq_len if self.recurrent else 1

    def revisions(self, rewards: dict[str, Any], is_warm: bool) -> list[str]:
        sees_skills = self.normalize_observations and "diayn" in rewards
        return super().revisions(rewards, is_warm) + ["skills are not standardised"] * sees_skills


class OnPolicySettings(NetworkSettings):
    hiddens: Hiddens = [64, 64]  # noqa: RUF012
    activation: Literal["relu", "tanh"] = "tanh"
    grad_clip: NonNegative = 0.5
    normalize_observations: bool = True
    train_batch_size: Count = 2048
    """Env steps per iteration, rounded up to whole steps of every env, or with `recurrent` to whole sequences."""
    minibatch_size: Count = _MINIBATCH_SIZE
    """Rows per update. Each epoch is cut into equal minibatches of about this size."""
    num_epochs: Count = 10
    """Passes over each batch."""
    lambda_: Share = 0.95
    """GAE's lambda. `lambda` names it too."""
    normalize_values: bool = True
    """The critic predicts standardised returns, so that the size of the rewards does not matter."""
    normalize_advantages: bool = True
    """Standardises them in each batch. Without it, a batch with a rare reward counts for more than one without."""
    initial_log_std: Number | None = None
    """For continuous actions, whose bounds count as ±1. By default 0, but -0.7 for PPO on the task's reward alone."""
    intrinsic_gamma: Share | None = None
    """If given, rewards other than `task` get a value head of their own, with this discount."""

    def fragment_length(self, num_envs: int) -> int:
        return math.ceil(self.train_batch_size / (num_envs * self.sequence_length)) * self.sequence_length

    def smoke_overrides(self, num_envs: int) -> tuple[dict[str, Any], int]:
        size = min(self.train_batch_size, 256)
        overrides = {"train_batch_size": size, "minibatch_size": min(self.minibatch_size, size)}
        return overrides | {"num_epochs": min(self.num_epochs, 2)}, 2 * size

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        if self.minibatch_size > self.train_batch_size and self.minibatch_size != _MINIBATCH_SIZE:
            raise SettingError("minibatch_size", f"cannot exceed train_batch_size, {self.train_batch_size}")
        # Release 0.1 took 0 for any actions, and wrote it into every stored trial.
        if self.initial_log_std and not spaces.action_layout.num_amounts:
            self.refuse_unused(["initial_log_std"], "on discrete actions")

    def default_log_std(self, rewards: dict[str, Any]) -> float:
        return 0.0

    def initialised_weights(self) -> tuple[str, ...]:
        return () if self.initial_log_std is None else (".log_std",)

    def revisions(self, rewards: dict[str, Any], is_warm: bool) -> list[str]:
        critic = ["the critic predicts standardised returns"] * self.normalize_values
        return super().revisions(rewards, is_warm) + critic


class PPOSettings(OnPolicySettings):
    clip_param: Positive = 0.2
    """How far the ratio of new to old probabilities may move from 1."""
    entropy_coeff: Annotated[Schedule, schedule_of(NonNegative)] = 0.0
    """The weight of the entropy bonus: a number, or a schedule of [env steps, value] points."""
    vf_loss_coeff: Positive = 0.5
    """The weight of the value loss."""

    def default_log_std(self, rewards: dict[str, Any]) -> float:
        """Wide noise throws a robot into a bad gait for good, but a bonus needs it to get anywhere."""
        return -0.7 if [name for name, section in rewards.items() if section["weight"]] == ["task"] else 0.0


class TRPOSettings(OnPolicySettings):
    """`lr`, `grad_clip`, `minibatch_size` and `num_epochs` train the critic."""

    # Its line search compares policies that are very close.
    suits_bfloat16 = False

    lr: LearningRate = 1e-3
    grad_clip: NonNegative = 0.0
    max_kl: Positive = 0.01
    """The most that one step may move the policy, in mean KL divergence."""
    cg_iterations: Count = 10
    """Of conjugate gradient."""
    cg_damping: Positive = 0.1
    """Added to the diagonal of the Fisher matrix."""

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        if resources.sample_while_learning:
            raise SettingError("name", "trpo needs the present policy's own steps, so it cannot sample while learning")
        if self.recurrent:
            raise SettingError("recurrent", "trpo has no recurrent form. Try ppo.")


class ReplaySettings(NetworkSettings):
    train_batch_size: Count = 64
    """Transitions per update, over all Learners. With `recurrent`, the default is 256."""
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
    burn_in_len: Annotated[Whole, Field(le=2048)] = 8
    """With `recurrent`: steps before each sequence that only bring its stored state up to date."""

    @model_validator(mode="before")
    @classmethod
    def _fill_a_batch_with_several_sequences(cls, values: Any) -> Any:
        is_recurrent = isinstance(values, dict) and values.get("recurrent")
        return {"train_batch_size": _RECURRENT_BATCH_SIZE} | values if is_recurrent else values

    @property
    def steps_read_together(self) -> int:
        return self.n_step + (self.burn_in_len + self.max_seq_len if self.recurrent else 0)

    def fragment_length(self, num_envs: int) -> int:
        automatic = min(256, math.ceil(_UPDATES_PER_ROUND / (self.updates_per_env_step * num_envs)))
        return self.rollout_fragment_length or automatic

    def smoke_overrides(self, num_envs: int) -> tuple[dict[str, Any], int]:
        start = (self.steps_read_together + 4) * num_envs
        overrides = {"num_steps_sampled_before_learning_starts": start}
        steps = start + max(2 * num_envs, math.ceil(8 / self.updates_per_env_step))
        return overrides | {"replay_capacity": min(self.replay_capacity, max(steps, 10_000))}, steps

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        if self.train_batch_size % resources.num_shards:
            raise SettingError("train_batch_size", f"must be a multiple of num_learners, {resources.num_shards}")


class QSettings(ReplaySettings):
    takes_actions = ("discrete",)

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

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        sizes = spaces.action_layout.sizes
        if len(sizes) > 1 and math.prod(sizes) > _MOST_Q_VALUES:
            problem = f"{self.name} values every combination of choices, and these have over {_MOST_Q_VALUES:,}"
            raise SettingError("name", f"{problem}. Try ppo.")


class DQNSettings(QSettings):
    double_q: bool = True
    """The online network picks the next action, and the target network values it."""


class FHQSettings(QSettings):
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
    takes_actions = ("continuous",)

    train_batch_size: Count = 256
    updates_per_env_step: Annotated[Positive, Field(le=1000)] = 1.0
    grad_clip: NonNegative = 0.0
    initial_alpha: Positive | None = None
    """The temperature, which weighs entropy against reward. By default 1, or the tuned one of `start_from`."""
    tune_alpha: bool = True
    """Whether the temperature moves so as to reach `target_entropy`, or stays fixed."""
    target_entropy: Number | None = None
    """By default, minus the number of action dimensions."""

    def initialised_weights(self) -> tuple[str, ...]:
        return ("log_alpha",) if self.tune_alpha and self.initial_alpha else ()

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        if not self.tune_alpha:
            self.refuse_unused(["target_entropy"], "while tune_alpha is false")
        if not spaces.action_layout.is_bounded:
            raise SettingError("name", "sac squashes its actions, so they need finite bounds. Try ppo.")
