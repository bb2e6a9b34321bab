"""Train agents with little or no task reward, from a YAML spec, on Ray RLlib."""

import importlib
from typing import TYPE_CHECKING, Any

from rl_service import privacy

if TYPE_CHECKING:
    from rl_service.api import evaluate, export, imitate, load_policy, results, tune
    from rl_service.policy.config import algorithm_config

__all__ = ["algorithm_config", "evaluate", "export", "imitate", "load_policy", "results", "tune"]

privacy.switch_off_telemetry()


def __getattr__(name: str) -> Any:
    """On first use, so that importing the envs costs neither torch nor Ray."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    home = "policy.config" if name == "algorithm_config" else "api"
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)
