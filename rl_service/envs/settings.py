"""The `env` section of a spec."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from rl_service import credentials, plugins
from rl_service.settings import Count, Positive, Settings, Whole

MAX_EPISODE_STEPS = 27_000
"""The time limit that evaluation gives to an env without one."""


class WrapperSettings(Settings):
    id: str
    """`PickSkills`, a class in `gymnasium.wrappers`, `package.module:Name`, or `file.py:Name` beside the spec."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed to the wrapper, after the env."""

    @field_validator("kwargs")
    @classmethod
    def _conceal_credentials(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        return credentials.conceal({"wrapper": kwargs})["wrapper"]

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_name(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value


Kind = Literal["image", "grid", "categories", "numbers"]


class Reading(Settings):
    kind: Kind
    """`image` and `grid` go through convolutions. `grid` and `categories` are one-hot."""
    scale: Positive | None = None
    """What an image or numbers are multiplied by. By default it follows from their bounds."""
    height_axis: Whole | None = None
    """Of an image or a grid. The next axis is the width, and all others are channels."""

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_kind(cls, value: Any) -> Any:
        return {"kind": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _refuse_what_has_no_effect(self) -> Reading:
        if self.scale and self.kind in ("grid", "categories"):
            raise ValueError("codes are one-hot, so they take no scale")
        if self.height_axis is not None and self.kind in ("numbers", "categories"):
            raise ValueError("only an image or a grid has a height_axis")
        return self


class EnvSettings(Settings):
    id: str
    """A Gymnasium id, `module:Id`, a class as `package.module:Name`, or `file.py:Name` beside the spec."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed to the env. `${env:NAME}` stands for an environment variable, which is never stored."""
    max_episode_steps: Count | None = None
    """A time limit, in place of the env's own."""
    wrappers: list[WrapperSettings] = Field(default_factory=list)
    """Applied in order, each a name or `{id, kwargs}`."""
    frame_stack: Annotated[Count, Field(le=64)] = 1
    """How many of the latest observations the agent sees."""
    observation_keys: Annotated[list[str], Field(min_length=1)] | None = None
    """The entries of a Dict or Tuple observation to keep. By default, all."""
    categories: dict[str, Count] = Field(default_factory=dict)
    """Entries that hold category codes rather than amounts, with the number of codes. MiniGrid needs none."""
    read_as: dict[str, Reading] = Field(default_factory=dict)
    """How to read each named entry, in place of what its space suggests. A bare kind is for `obs`, a lone Box."""
    backend: Literal["auto", "serial", "subprocess", "vector", "envpool"] = "auto"
    """What steps the env. `auto` uses subprocesses if the env needs them, or is slow while cores are free."""
    action_mask: bool = True
    """Whether an action mask is obeyed, if the env gives one."""
    step_timeout_s: Positive = 600.0
    """The trial fails if the env takes longer than this to start, reset or step."""

    @field_validator("kwargs")
    @classmethod
    def _conceal_credentials(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        return credentials.conceal(kwargs)

    @field_validator("read_as", mode="before")
    @classmethod
    def _accept_one_reading(cls, value: Any) -> Any:
        return {"obs": value} if isinstance(value, str) else value

    def named_files(self) -> list[str]:
        policies = [str(w.kwargs["policy"]) for w in self.wrappers if w.id == "PickSkills" and "policy" in w.kwargs]
        return plugins.files_of([self.id, *(wrapper.id for wrapper in self.wrappers)]) + policies
