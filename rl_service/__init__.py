"""Train agents with little or no task reward, from a YAML spec, on Ray RLlib."""

from typing import TYPE_CHECKING, Any

from rl_service import privacy

if TYPE_CHECKING:
    from rl_service.api import evaluate, export, imitate, load_policy, results, tune

__all__ = ["evaluate", "export", "imitate", "load_policy", "results", "tune"]

privacy.switch_off_telemetry()


def __getattr__(name: str) -> Any:
    """On first use, so that importing the envs costs neither torch nor Ray."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    from rl_service import api

    return getattr(api, name)
