"""A trial, and the identity by which its results are found again."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Any

from rl_service import plugins
from rl_service.envs import behaviour_version
from rl_service.rewards.registry import reward_class
from rl_service.spec.model import Overview, TrialSettings

# The other resources only say what to reserve.
_RESOURCES_THAT_CHANGE_RESULTS = {"num_env_runners", "num_envs_per_env_runner", "num_learners"}


@dataclass(frozen=True)
class Trial:
    spec: str
    variant: str
    seed: int
    point: dict[str, Any]
    """The values that the grid or search gave it, by dotted path."""
    settings: TrialSettings
    files: plugins.Bundle = field(repr=False)
    identity: str
    smoke: bool = False
    claim_steps: tuple[int, ...] = ()
    """Steps by which a claim needs an evaluation."""
    source: Trial | None = field(default=None, repr=False)
    """The trial of another spec that it starts from."""

    @property
    def arm(self) -> str:
        """What its seeds have in common, such as `dqn/lr=0.001`."""
        last_keys = [path.rpartition(".")[2] for path in self.point]
        keys = last_keys if len(set(last_keys)) == len(last_keys) else list(self.point)
        values = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in self.point.values()]
        return "/".join([self.variant, *(f"{key}={value}" for key, value in zip(keys, values, strict=True))])

    @property
    def name(self) -> str:
        return f"{self.arm}/seed={self.seed}"


@dataclass(frozen=True)
class Experiment:
    name: str
    overview: Overview
    trials: list[Trial]
    smoke: bool = False


def file_name(text: str) -> str:
    """Safe as one component of a path on any system. Letters of any script are kept."""
    return re.sub(r"[^\w.=+-]+", "_", text).strip("._=+-").encode()[:80].decode(errors="ignore") or "_"


def learning_fingerprint(settings: TrialSettings, files: plugins.Bundle) -> str:
    """A hash of all that can change what is learned. Defaults are left out, so new settings change nothing."""
    rewards = settings.reward_settings()
    described = {
        "env": settings.env.model_dump(mode="json", exclude_defaults=True),
        "algorithm": settings.algorithm.model_dump(mode="json", exclude_defaults=True),
        "rewards": {name: reward.model_dump(mode="json", exclude_defaults=True) for name, reward in rewards.items()},
        "resources": settings.resources.model_dump(include=_RESOURCES_THAT_CHANGE_RESULTS, exclude_defaults=True),
        "files": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        "versions": {
            "env": behaviour_version(settings.env.id),
            "algorithm": settings.algorithm.version,
            "rewards": {name: reward_class(name).version for name in rewards},
        },
    }
    if settings.start_from:
        described["start_from"] = settings.start_from.model_dump(exclude_defaults=True, exclude={"spec", "variant"})
    return digest(described)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
