"""The `stop` section of a spec."""

from typing import Any, Self

from pydantic import model_validator

from rl_service.errors import SettingError
from rl_service.settings import Count, Number, Positive, Settings


class Stop(Settings):
    """When a trial ends: at the first of these that it reaches. Raise one and run again to extend finished trials."""

    env_steps: Count | None = None
    """Over all of a trial's envs. For the online methods, per run."""
    episodes: Count | None = None
    """In place of `env_steps`, for the online methods: the episodes of each run."""
    time_total_s: Positive | None = None
    """Seconds of sampling, learning and evaluating. Time in the queue or between two launches does not count."""
    metric: str | None = None
    """Ends the trial at the first evaluation at which this metric meets `above` or `below`."""
    above: Number | None = None
    """The metric is at least this."""
    below: Number | None = None
    """The metric is at most this."""

    @model_validator(mode="before")
    @classmethod
    def _accept_tunes_form(cls, values: Any) -> Any:
        """As in `{eval/task_return: 475}`."""
        named = [key for key in values if "/" in str(key)] if isinstance(values, dict) else []
        if not named:
            return values
        if len(named) > 1 or not {"metric", "above", "below"}.isdisjoint(values):
            raise SettingError((named[-1],), "only one metric can end a trial")
        others = {key: value for key, value in values.items() if key != named[0]}
        return others | {"metric": named[0], "above": values[named[0]]}

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if (self.env_steps and self.episodes) or not (self.env_steps or self.episodes or self.time_total_s):
            raise SettingError((), "needs either env_steps or episodes, as in `stop: {env_steps: 1e5}`")
        if self.metric is None:
            self.refuse_unused(["above", "below"], "without `metric`")
        elif (self.above is None) == (self.below is None):
            raise SettingError("metric", "needs either `above` or `below`")
        elif "/" not in self.metric:
            raise SettingError("metric", f"should be a metric's whole name, such as eval/{self.metric}")
        return self

    @property
    def is_conditional(self) -> bool:
        """Whether seeds may end at different steps for what happens in training."""
        return bool(self.metric or self.time_total_s)

    @property
    def threshold(self) -> str:
        return f"{self.metric} >= {self.above:g}" if self.below is None else f"{self.metric} <= {self.below:g}"

    def is_met_by(self, value: float | None) -> bool:
        if value is None or self.metric is None:
            return False
        return value >= self.above if self.above is not None else self.below is not None and value <= self.below

    def describe(self) -> str:
        limits = {"steps": self.env_steps, "episodes": self.episodes, "s": self.time_total_s}
        ends = [f"{limit:,.15g} {unit}" for unit, limit in limits.items() if limit]
        return " or ".join([*ends, self.threshold] if self.metric else ends)
