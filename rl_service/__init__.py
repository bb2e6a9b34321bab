"""Train agents with little or no task reward, from a YAML spec, on Ray RLlib."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from rl_service import privacy

if TYPE_CHECKING:
    from rl_service.api.experiments import curves, results, tune
    from rl_service.api.runs import evaluate, export, imitate, load_policy
    from rl_service.policy.config import algorithm_config

__all__ = ["algorithm_config", "curves", "evaluate", "export", "imitate", "load_policy", "results", "tune"]
_HOMES = {"algorithm_config": "policy.config"} | dict.fromkeys(("curves", "results", "tune"), "api.experiments")

privacy.switch_off_telemetry()
# RLlib says so each time that it skips a framework which the command has told it to skip.
logging.getLogger("ray.rllib.utils.framework").addFilter(lambda record: "Not importing" not in str(record.msg))


def __getattr__(name: str) -> Any:
    """On first use, so that importing the envs costs neither torch nor Ray."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    home = _HOMES.get(name, "api.runs")
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)
