"""The `scheduler` section of a spec, which stops the weaker trials of a search early."""

from typing import Annotated, Literal

from pydantic import Field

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
