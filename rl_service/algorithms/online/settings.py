"""The `algorithm` section for the online methods."""

import math
from typing import Annotated, Any

from gymnasium.spaces import Discrete
from pydantic import Field

from rl_service.algorithms.resources import Resources
from rl_service.algorithms.settings import AlgorithmSettings, Horizon, refuse_long_windows
from rl_service.envs.spaces import Spaces
from rl_service.errors import SettingError
from rl_service.settings import Count, NonNegative, Number, Positive, Share


class OnlineSettings(AlgorithmSettings):
    takes_actions = ("discrete",)
    has_policy = False

    num_runs: Annotated[Count, Field(le=100_000)] = 100
    """Independent runs, batched in one trial. Steps and episodes are counted per run."""
    lr: Positive = 0.1
    """The step size."""
    gamma: Share = 1.0
    """The discount."""

    @property
    def num_heads(self) -> int:
        return 1

    def method_class(self) -> str:
        raise NotImplementedError

    def smoke_overrides(self, num_envs: int) -> tuple[dict[str, Any], int]:
        return {"num_runs": min(self.num_runs, 4)}, 100

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        [part, *others] = spaces.parts.values()
        are_numbered = isinstance(spaces.actions, Discrete) and not spaces.actions.start
        if others or part.kind != "category" or part.stacked_shape or part.low != 0 or not are_numbered:
            raise SettingError("name", f"{self.name} needs Discrete observations and actions, numbered from 0")


class QLearningSettings(OnlineSettings):
    gamma: Share = 0.99
    epsilon: Share = 0.1
    """The chance of a random action."""

    def method_class(self) -> str:
        return "control:QLearning"


class TabularFHQSettings(QLearningSettings):
    gamma: Share = 1.0
    horizon: Horizon = 16
    """The longest horizon, on which the agent acts."""

    @property
    def num_heads(self) -> int:
        return self.horizon

    def method_class(self) -> str:
        return "control:FixedHorizonQLearning"


class TDSettings(OnlineSettings):
    gamma: Share = 0.99
    behaviour_policy: list[NonNegative] | None = None
    """The proportions in which actions are taken, in every state. By default, equal ones."""
    target_policy: list[NonNegative] | None = None
    """The policy whose values are learned, likewise. By default, the behaviour policy."""
    initial_weights: list[Number] = [0.0]  # noqa: RUF012
    """One for each feature, or one for all. Every horizon starts from them."""

    def method_class(self) -> str:
        return "prediction:TD"

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        [count] = spaces.action_layout.sizes
        if spaces.mask:
            problem = f"{self.name} follows one policy in every state, so it cannot obey the env's action mask"
            raise SettingError("name", f"{problem}. Set env.action_mask to false.")
        for name in ("behaviour_policy", "target_policy"):
            proportions = getattr(self, name)
            if proportions is not None and (len(proportions) != count or not any(proportions)):
                raise SettingError(name, f"needs {count} proportions, one for each action, and not all 0")
        if any(t and not b for t, b in zip(self.target_policy or (), self.behaviour_policy or (), strict=False)):
            raise SettingError("target_policy", "takes an action that the behaviour policy never does")

    def check_features(self, width: int) -> None:
        if len(self.initial_weights) not in (1, width):
            raise SettingError("algorithm.initial_weights", f"needs one value, or one for each of the {width} features")


class FHTDSettings(TDSettings):
    gamma: Share = 1.0
    horizon: Horizon = 32
    """The longest horizon."""
    n_step: Count = 1
    """Rewards summed before bootstrapping. Only ceil(horizon / n_step) horizons are learned."""
    lambda_: Share = 0.0
    """Above 0, mixes the targets of all step counts. `lambda` names it too."""

    @property
    def num_heads(self) -> int:
        return math.ceil(self.horizon / self.n_step)

    def method_class(self) -> str:
        return "prediction:FixedHorizonTDLambda" if self.lambda_ else "prediction:FixedHorizonTD"

    def check(self, spaces: Spaces, resources: Resources) -> None:
        super().check(spaces, resources)
        refuse_long_windows(self.n_step, self.horizon, spaces)
        if self.lambda_:
            self.refuse_unused(["n_step"], "together with lambda_, which needs every horizon")
