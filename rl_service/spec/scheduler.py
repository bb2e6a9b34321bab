"""The `scheduler` and `search` sections of a spec, which spend less on weak settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rl_service.settings import Count, Number, Settings


class Scheduler(Settings):
    """Asynchronous successive halving. Trials compete only within their variant, so a control is never cut."""

    name: Literal["asha"] = "asha"
    """Tune's ASHAScheduler."""
    metric: str = "eval/task_return"
    """What trials are ranked by."""
    mode: Literal["max", "min"] = "max"
    """Whether more of it is better, or less."""
    grace_period: Count | None = None
    """Env steps before the first comparison. By default, a tenth of the budget."""
    reduction_factor: Annotated[Number, Field(gt=1)] = 3
    """One trial in this many goes on from each comparison, and the next comes after this many times the steps."""


class Search(Scheduler):
    """Lets Optuna choose the sampled settings, each point from the scores of those before. `search: optuna` will do."""

    name: Literal["optuna"] = "optuna"  # type: ignore[assignment]
    """Optuna's tree-structured Parzen estimator."""
    metric: str = "eval/task_return"
    """A point's score is the mean of this over its seeds."""
    reduction_factor: Annotated[Number, Field(gt=1)] = 3
    """One point in this many goes on from each comparison, and the next comes after this many times the steps."""
    early_stopping: bool = True
    """Whether all the seeds of a point are stopped once it falls behind the others."""

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_stopping(self) -> Self:
        if not self.early_stopping:
            self.refuse_unused(["grace_period", "reduction_factor"], "while early_stopping is false")
        return self
