"""What a reward is. Users' own rewards subclass the same class as the built-in ones."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rl_service.core.columns import Columns
from rl_service.envs.spaces import Spaces
from rl_service.networks.actions import actions_for
from rl_service.networks.inputs import Flatten, Tensors
from rl_service.rewards.view import View
from rl_service.settings import Number, Positive, Schedule, Settings, Whole, schedule_of

Normalize = Literal["none", "scale", "standardize", "balance"]
TRAINING_SETTINGS = ["lr", "batch_share"]


class RewardSettings(Settings):
    weight: Annotated[Schedule, schedule_of(Number)] = 1.0
    """Multiplies the normalised reward: a number, or a schedule. At 0 the reward is still computed and logged."""
    normalize: Normalize = "none"
    """`scale` divides by the deviation of the discounted sum; `standardize` uses mean and deviation.
    `balance`, the default for a bonus and the task together, puts both on one scale."""
    times: str | None = None
    """Another reward, which multiplies this one before it is normalised."""
    clip: Positive | None = None
    """Bounds the normalised reward to plus or minus this."""
    features: Annotated[list[Whole] | list[str], Field(min_length=1)] | None = None
    """What the reward sees: indices into a vector observation, or names of entries. By default, all."""
    observe: bool = True
    """Whether the policy is shown the reward's per-episode state, if it has one."""
    lr: Positive = 1e-3
    """The learning rate of the reward's networks, if it has any."""
    batch_share: Annotated[Positive, Field(le=1)] = 1.0
    """The share of each update's batch on which those networks are trained. Less is faster on pixels."""


class WaveSettings(RewardSettings):
    octaves: Annotated[Whole, Field(le=12)] | None = None
    """The networks also see each number's sine and cosine, at this many frequencies, so that near states differ.
    By default 4 for up to four numbers, fewer for more, and 0 past sixteen."""


@dataclass
class Transitions(Columns):
    """A batch of steps. Every tensor starts with the batch axis."""

    obs: Tensors
    actions: Tensor
    next_obs: Tensors
    task_reward: Tensor
    died: Tensor
    """True where the episode terminated with no success, or the game restarted within it."""
    state: Tensor
    """This reward's per-episode state before the step. It has no columns if the reward keeps none.

    For a reward with `recall`, it is one column, of what that gave.
    """
    info: Tensors = field(default_factory=dict)
    """The entries of the step's `info` that the reward names in `info_keys`."""


@dataclass
class Diagnosis:
    metrics: dict[str, Any]
    series: dict[str, np.ndarray] = field(default_factory=dict)
    """Vectors that are kept from every evaluation, and drawn as lines over training."""
    arrays: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Data for figures, of which the latest is kept."""


class Reward(nn.Module):
    """Override `forward`, and whichever other methods the reward needs."""

    Settings: ClassVar[type[RewardSettings]] = RewardSettings
    version: ClassVar[int] = 1
    """Raise this when a change alters results, so that older trials are not taken for new ones."""
    rescored: bool = True
    """Under replay: whether to compute the reward anew at each sampling, or keep the rollout's."""
    paid_after_death: bool = False
    """Whether a terminal step's reward goes on being paid for the rest of the horizon."""
    max_replay_age: int | None = None
    """In env steps, for stored rewards that lose their meaning as a model changes."""
    counts_steps: bool = False
    """Whether `update_statistics` would go wrong if it were shown a step more than once."""
    single_frame: bool = False
    """Whether the reward sees only the newest frame of a stacked observation."""

    fixed_deviation: float | None = None
    """If given, what `observe` gives is divided by this, in place of running statistics that would make flags drift."""
    info_keys: Collection[str] = ()
    """The entries of the env's `info` that it reads. A dict also gives the value for steps that lack one."""

    def __init__(self, settings: Any, spaces: Spaces) -> None:
        super().__init__()
        self.settings = settings
        self.view = View(spaces.parts, settings.features, self.single_frame)
        self.spaces = copy.replace(spaces, parts=self.view.parts)
        self.actions = actions_for(spaces.actions)
        self.flatten = Flatten(self.view.parts)
        self.setup()

    def setup(self) -> None:
        """Creates networks and buffers. They are trained, synced and checkpointed with the policy."""

    def forward(self, batch: Transitions) -> Tensor:
        """One reward for each transition."""
        raise NotImplementedError

    def loss(self, batch: Transitions) -> Tensor | None:
        """What the Learner minimises in order to train this reward's networks."""
        return None

    def update_statistics(self, batch: Transitions) -> None:
        """Runs in the Learner, once for each new transition. Merge with `sum_across_learners`."""

    def begin(self, obs: Tensors, generator: torch.Generator) -> Tensor | None:
        """The [batch, width] state of episodes that start at `obs`, or None if the reward keeps none."""
        return None

    def advance(self, state: Tensor, next_obs: Tensors, died: Tensor) -> Tensor:
        """The state after a step. A pure function, since exported policies run it too."""
        return state

    def observe(self, state: Tensor) -> Tensor:
        """The [batch, width] floats that are added to the policy's input."""
        return state

    def new_memory(self, num_envs: int) -> Any:
        """What `recall` keeps about the episodes of some envs. It serves where a state would be too large."""

    def recall(self, memory: Any, batch: Transitions, first: Tensor) -> Tensor:
        """One number for each step, from the earlier steps of its episode. It is stored, and comes back as `state`.

        This runs once on each step, and updates `memory` in place. `first` is [time, env] and marks the first steps of
        episodes. The batch holds the same steps, time by time.
        """
        raise NotImplementedError

    def states_to_try(self, at_start: bool) -> Tensor | None:
        """States to play episodes from: for `choose_start` before training, else for `diagnose` in evaluation."""
        return None

    def choose_start(self, episodes: list[Transitions]) -> dict[str, float] | None:
        """May store in a buffer what those episodes show, and return metrics that every evaluation repeats."""

    def diagnose(self, episodes: list[Transitions]) -> Diagnosis:
        return Diagnosis({})

    def picture(self, state: Tensor) -> np.ndarray | None:
        """One env's state in the shape of an observation, to show beside the frames of a video."""
        return None


class Bonus(Reward):
    """A reward for exploring. Beside `task`, it is balanced against that unless its `normalize` is given."""

    def settle(self, **defaults: Any) -> None:
        """Fills in the settings that were left to depend on the env."""
        unset = {name: value for name, value in defaults.items() if getattr(self.settings, name) is None}
        self.settings = self.settings.model_copy(update=unset)
